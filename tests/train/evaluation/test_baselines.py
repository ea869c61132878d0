import numpy as np
import pytest

from hopline.features.counter_spec import CounterSpec, Subject
from hopline.features.sample_spec import SampleSpec
from hopline.train.evaluation.baselines import compute_baseline_scores
from hopline.train.training_spec import DataSplit, TrainingSpec
from tests.support.signals import SERVING_DAY, TRAIN_DAY, VALID_DAY, make_config
from tests.support.tables import write_snapshot

COUNTERS = CounterSpec(window_days=365, has_impressions=True)
CLICK_LIFTS = {VALID_DAY: {7: 0.5, 8: -1.0}, SERVING_DAY: {8: 2.0}}


def build_counter_columns(lifts):
    """Return the rows of `counters` for nodes whose only counter that is not 9 is yesterday's click lift."""
    names = COUNTERS.list_counters(Subject.NODE)
    values = [[lift if name == "click_lift_1d" else 9 for name in names] for lift in lifts.values()]
    return {"key": np.array(list(lifts)), "kind": np.zeros(len(lifts), np.int32), "values": np.float32(values)}


def score_candidates(directory, days, popularity=(3, 2, 1), **sample_fields):
    """Return the baselines' scores of the candidates 7, 8 and 9 on each of `days`."""
    config = make_config(directory, {"name": "base"})
    columns_by_day = {day: build_counter_columns(lifts) for day, lifts in CLICK_LIFTS.items()}
    snapshots = {"counters": write_snapshot(directory, "counters", columns_by_day)}
    sample_spec = SampleSpec(config.samples, [], [], **{"counters": COUNTERS} | sample_fields)
    spec = TrainingSpec(config, sample_spec, snapshots, DataSplit([], days))
    columns = {"candidate": np.tile([7, 8, 9], len(days)), "popularity": np.tile(popularity, len(days))}
    return compute_baseline_scores(spec, columns | {"date": np.repeat(days, 3)})


def test_click_rate_comes_from_the_counters_of_each_day(tmp_path):
    scores = score_candidates(tmp_path, [VALID_DAY, SERVING_DAY])
    assert scores["click_rate"].tolist() == [0.5, -1, 0, 0, 2, 0]
    assert scores["popularity"].tolist() == [3, 2, 1] * 2


@pytest.mark.parametrize(
    ("day", "options", "expected"),
    [
        (TRAIN_DAY, {}, ["popularity"]),
        (VALID_DAY, {"counters": CounterSpec(window_days=365)}, ["popularity"]),
        (VALID_DAY, {"counters": None}, ["popularity"]),
        (VALID_DAY, {"popularity": (0, 0, 0)}, ["click_rate"]),
        (VALID_DAY, {"is_table": True}, []),
    ],
)
def test_baseline_without_data_is_omitted(tmp_path, day, options, expected):
    assert list(score_candidates(tmp_path, [day], **options)) == expected
