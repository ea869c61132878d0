"""`hopline daily` and `hopline promote` with broken inputs and failed training.

Each fixture advances the same project by one step and records what it observes, and the tests read those records.
"""

from types import SimpleNamespace

import pandas as pd
import pytest

from hopline.train.tracking.registry import Registry
from hopline.train.training.run import TrainingRun
from tests.support import shop
from tests.support.project import ProjectDirectory, capture_input_error
from tests.support.shop import DAYS

FIRST_DAY, BROKEN_DAY = DAYS[3:5]
SOURCES = {
    "events": {"path": "events"},
    "impressions": {"path": "logs", "features": {"position": "number", "device": "category"}},
    "items": {"path": "items.csv", "features": {"price": "number", "text": "vector"}},
}


def write_sources(project, day, is_broken=False):
    """Write the logs of `day` and the catalog. Broken sources have a blank feature, a new category and new item ids."""
    log = shop.generate_day_log(day)
    log["device"] = ("DEVICE-" if is_broken else "d") + log["user"].str[-1]
    events = log.loc[log["label"] == 1, ["time", "user", "item"]]
    catalog = pd.DataFrame({"item": [f"i{item}" for item in range(shop.ITEMS)], "price": range(shop.ITEMS)})
    catalog["text"] = [[item, 1] for item in range(shop.ITEMS)]
    if is_broken:
        log["position"] = None
        events["item"] = "SKU-" + events["item"]
        catalog["item"] = "SKU-" + catalog["item"]
    shop.write_day(project, day, log)
    project.write_file(f"events/{day}.csv", events.to_csv(index=False))
    project.write_file("items.csv", catalog.to_csv(index=False))


@pytest.fixture(scope="module")
def shop_project(spark, tmp_path_factory):
    project = ProjectDirectory(tmp_path_factory.mktemp("input checks"))
    for day in DAYS[:4]:
        write_sources(project, day)
    overrides = {"sources": SOURCES, "graph": {"window_days": 1}, "promote": {"margin": 0.5, "calibration": [0, 9]}}
    project.configure(**shop.SETTINGS | overrides)
    return project


@pytest.fixture(scope="module")
def registry(shop_project):
    return Registry(shop_project.configure().mlflow)


@pytest.fixture(scope="module")
def broken_run(shop_project, registry):
    """Break the inputs under a champion that has no stored baseline, like those of earlier releases."""
    api = shop_project.open()
    api.daily(FIRST_DAY)
    trained = registry.get_version(1)
    registry.set_tags(trained, {tag: None for tag in trained.tags if tag.startswith("baseline")})
    write_sources(shop_project, BROKEN_DAY, is_broken=True)
    daily_error = capture_input_error(api.daily, BROKEN_DAY)
    tags = registry.get_version(1).tags
    promote_error = capture_input_error(api.promote, BROKEN_DAY)
    return SimpleNamespace(errors=(daily_error, promote_error), tags=tags, aliases=registry.get_aliases())


@pytest.fixture(scope="module")
def accepted_run(shop_project, registry, broken_run):
    """Accept the change, and record the champion at the moment when training runs out of memory."""
    champions = []

    def fail_training(*arguments):
        champions.append(registry.get_version("champion"))
        raise MemoryError

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TrainingRun, "run", fail_training)
        with pytest.raises(MemoryError):
            shop_project.open(f"daily.baseline_from={BROKEN_DAY}").daily(BROKEN_DAY)
    return champions[0]


@pytest.mark.parametrize(
    "cause",
    [
        "the feature impressions.position has a value for 0.0% of the samples, against a usual 100.0%",
        "the feature items.price has a value for 0.0% of the samples, against a usual 100.0%",
        "the feature items.text has a value for 0.0% of the samples, against a usual 100.0%",
        "the model knows 0.0% of the values of impressions.device, against a usual 100.0%",
        "0.0% of the ids in sources.events.columns.item occur in the requests, against a usual 100.0%",
        "0.0% of the requests' nodes have a neighbor list in i2i",
        "set daily.baseline_from",
    ],
)
def test_daily_and_promote_on_broken_inputs_name_the_cause(broken_run, cause):
    assert all(cause in error for error in broken_run.errors)


def test_daily_and_promote_on_broken_inputs_move_no_alias(broken_run):
    assert broken_run.aliases == {"challenger": 1, "champion": 2}


def test_daily_stores_the_baseline_of_an_older_champion(broken_run):
    assert broken_run.tags["baseline"] == str(DAYS[:3])


def test_daily_refreshes_the_champion_before_training_fails(accepted_run):
    assert (accepted_run.trained_version, accepted_run.graph_date) == (1, BROKEN_DAY + 1)


def test_daily_with_an_empty_graph_raises_even_if_accepted(shop_project, registry, accepted_run):
    day = BROKEN_DAY + 1
    write_sources(shop_project, day)
    (shop_project.directory / f"events/{day}.csv").unlink()
    assert f"sources.events has no rows for {day}" in capture_input_error(shop_project.open().promote, day)
    api = shop_project.open(f"daily.baseline_from={day}")
    assert f"the graph of {day + 1} has no neighbor lists" in capture_input_error(api.daily, day)
    assert registry.get_version("champion").number == accepted_run.number
