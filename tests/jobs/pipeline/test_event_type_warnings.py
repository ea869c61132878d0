import pytest

from hopline.jobs.pipeline.context import open_context
from hopline.jobs.pipeline.event_types import read_coded_table, warn_about_unmatched_types

DAYS = [20210607, 20210608]
TYPES = ["View", "view", "share", "share", "", "x'); --"]


@pytest.mark.usefixtures("spark")
def test_unlisted_types_and_rows_stored_without_types_are_kept_and_reported(project, caplog):
    def write_day(day):
        rows = [{"time": day, "user": "u", "item": index, "action": name} for index, name in enumerate(TYPES)]
        return project.write_file(f"logs/{day}.csv", rows)

    first_file = write_day(DAYS[0])
    project.open(sources={"events": {"path": "logs"}}).ingest(DAYS[0])
    first_file.unlink()
    write_day(DAYS[1])
    overrides = ["sources.events.columns.event_type=action", "sources.events.event_weights={view: 1, buy: 5}"]
    project.open(*overrides).ingest(DAYS[1], first=DAYS[0])

    with open_context(project.configure(*overrides)) as context:
        event_types = context.config.sources.event_types
        events, _ = read_coded_table(context.lake, "events", DAYS, event_types)
        assert [row.event_type for row in events.sort("date", "item").collect()] == [0] * 6 + [1, 1, 0, 0, 0, 0]
        warn_about_unmatched_types(context.lake, DAYS, event_types, ["buy", "view"])
    assert "does not list the type of 10 events" in caplog.text
    assert """no type (7), 'share' (2), "x'); --" (1)""" in caplog.text
    assert "has the type 'buy'\n" in caplog.text
