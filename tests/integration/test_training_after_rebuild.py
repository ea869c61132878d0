"""Training after the source rows of its days have changed."""

from datetime import UTC

from hopline.storage.snapshot import Snapshot
from hopline.train.data.dataset import SampleDataset
from tests.support.random_logs import DAYS, generate_logs, select_day

TRAIN_DAYS = DAYS[4:6]
VALID_DAY = DAYS[6]


def test_training_reads_only_rows_of_the_rebuilt_days(project):
    events, impressions = generate_logs(7, UTC)
    project.write_file("events.csv", events)
    project.write_file("impressions.csv", impressions)
    sources = {"events": {"path": "events.csv"}, "impressions": {"path": "impressions.csv"}}
    api = project.open(
        sources=sources,
        graph={"relations": {"i2i": {}}},
        features={"window_days": 0},
        model={"name": "base"},
        train={"days": 2, "epochs": 1},
    )
    original_row_count = sum(len(select_day(impressions, day)) for day in TRAIN_DAYS)
    assert api.train(VALID_DAY)["rows"] == original_row_count
    original_snapshot = Snapshot.load_latest(api.config.lake, "samples")

    remaining_impressions = select_day(impressions, TRAIN_DAYS[1])[:20]
    project.write_file("impressions.csv", remaining_impressions + select_day(impressions, VALID_DAY))
    api.ingest(VALID_DAY, first=TRAIN_DAYS[0], drop_stored=["impressions"])
    assert api.train(VALID_DAY)["rows"] == len(remaining_impressions)
    assert project.read_table("samples", TRAIN_DAYS[0]) == []

    original_chunks = SampleDataset("petastorm", original_snapshot.list_files(TRAIN_DAYS)).iter_chunks([])
    assert sum((chunk["candidate"] != 0).sum() for chunk in original_chunks) == original_row_count
