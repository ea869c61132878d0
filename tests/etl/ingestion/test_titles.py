import pytest

from hopline.errors import InputError
from hopline.jobs.pipeline.context import open_context
from hopline.jobs.pipeline.title_stage import plan_title_steps
from hopline.train.report.titles import read_titles
from tests.support.sources import EVENTS_CSV

ITEMS_CSV = f'item,name,kind\n007," Red\n mug ",x\n7,{"é" * 200},x\nblank,,x\nfiltered,Hidden,y\n'


def build_titles(project, **item_settings):
    """Return the names of the title steps that were stale, and the titles by item id."""
    items = {"path": "items.csv", "where": "kind = 'x'"} | item_settings
    with open_context(project.configure(sources={"events": {"path": "events.csv"}, "items": items})) as context:
        steps = plan_title_steps(context)
        for step in steps:
            step.run()
        snapshots = {"item_titles": context.lake.get_snapshot("item_titles")}
    nodes = [("item", item) for item in ("007", "7", "blank", "filtered")]
    titles = read_titles(context.config.sources, snapshots, nodes)
    return [step.name for step in steps], {item: title for (_, item), title in titles.items()}


def test_titles_follow_the_source_and_its_settings(project):
    project.write_file("events.csv", EVENTS_CSV)
    project.write_file("items.csv", ITEMS_CSV)
    expected = {"007": "Red mug", "7": "é" * 99 + "…"}
    assert build_titles(project, columns={"title": "name"}) == (["item_titles"], expected)
    assert build_titles(project, columns={"title": "name"}) == ([], expected)
    assert build_titles(project) == (["item_titles"], {})
    assert build_titles(project) == ([], {})
    with pytest.raises(InputError, match=r"no column 'headline' \(sources.items.columns.title\)"):
        build_titles(project, columns={"title": "headline"})
