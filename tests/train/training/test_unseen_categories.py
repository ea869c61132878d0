"""A category that training never saw scores like an average one, although rare items are seldom clicked."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hopline.arrays import to_lists
from hopline.config.loader import override_settings
from hopline.features.attributes import SCHEMA
from hopline.features.sample_spec import SampleSpec
from hopline.schema.keys import hash_id
from hopline.storage.data_files import DataFile
from hopline.storage.snapshot import Snapshot
from hopline.train.model.serialization import SavedModel
from hopline.train.training.run import TrainingRun
from hopline.train.training_spec import DataSplit, TrainingSpec
from tests.support.rankers import score_rows
from tests.support.signals import TRAIN_DAY, VALID_DAY, make_config
from tests.support.training import make_next_day_spec

ROW_COUNT = 12_000
FREQUENT_ITEM_COUNT = 40
SOURCES = {
    "impressions": {"path": "unused", "features": {"device": "category"}},
    "items": {"path": "unused", "features": {"brand": "category"}},
}


def hash_values(namespace, values):
    return np.array([hash_id(namespace, f"value {value}") for value in values])[:, None]


def generate_day(rng, day):
    """Return rows in which a third of the candidates occur once and have a tenth of the click rate."""
    is_rare = rng.random(ROW_COUNT) < 1 / 3
    items = np.where(
        is_rare, FREQUENT_ITEM_COUNT + np.arange(ROW_COUNT), rng.integers(FREQUENT_ITEM_COUNT, size=ROW_COUNT)
    )
    devices = rng.integers(3, size=ROW_COUNT)
    labels = rng.random(ROW_COUNT) < np.where(is_rare, 0.02, 0.2) * (0.8 + 0.2 * devices)
    return {
        "date": np.full(ROW_COUNT, day),
        "request": np.arange(ROW_COUNT).astype(str),
        "user_key": np.arange(ROW_COUNT),
        "candidate": hash_values("item", items),
        "categories": hash_values("impressions.device", devices),
        "popularity": np.zeros((ROW_COUNT, 1), int),
        "label": labels.astype(int)[:, None],
    }


def make_spec(directory, rows_by_day, model_name):
    """Write the tables. The frequent items share four brands, and each rare item has its own."""

    def write_file(name, day, columns, schema=None):
        path = directory / f"{name}-{day}.parquet"
        columns = {name: to_lists(column) if column.ndim == 2 else column for name, column in columns.items()}
        pq.write_table(pa.table(columns, schema), path)
        return [DataFile(str(path), day, pq.read_metadata(path).num_rows, 0)]

    items = np.arange(FREQUENT_ITEM_COUNT + ROW_COUNT)
    attributes = {
        "key": hash_values("item", items)[:, 0],
        "time": np.zeros(len(items), "datetime64[us]"),
        "categories": hash_values("items.brand", np.where(items < FREQUENT_ITEM_COUNT, items % 4, items)),
        "numbers": np.zeros((len(items), 0)),
    }
    sample_files = {day: write_file("samples", day, rows) for day, rows in rows_by_day.items()}
    snapshots = {
        "samples": Snapshot(0, dict.fromkeys(map(str, sample_files), "x"), sample_files),
        "items": Snapshot(0, {}, {0: write_file("items", 0, attributes, SCHEMA)}),
    }
    config = make_config(directory, {"name": model_name}, {"habits": False, "candidates_per_row": 1}, {"epochs": 2})
    sample_spec = SampleSpec(config.samples, [], [], category_slots={"device": 1})
    config = override_settings(config, {"sources": SOURCES})
    return TrainingSpec(config, sample_spec, snapshots, DataSplit([TRAIN_DAY], [VALID_DAY]))


def measure_score_ratios(ranker, rows):
    """Return the factors by which an unseen device and an unseen brand change the mean score of the frequent items."""
    is_frequent = np.isin(rows["candidate"][:, 0], hash_values("item", range(FREQUENT_ITEM_COUNT)))
    rows = {name: column[is_frequent] for name, column in rows.items()}
    known_score = score_rows(ranker, rows).mean()
    device_score = score_rows(ranker, rows | {"categories": rows["categories"] + 1}).mean()
    attributes = ranker.attributes["items"]
    ranker.attributes["items"] = replace(attributes, categories=attributes.categories + 1)
    return device_score / known_score, score_rows(ranker, rows).mean() / known_score


@pytest.mark.parametrize("model_name", ["base", "deepfm"])
def test_unseen_category_scores_like_the_average(tmp_path, model_name):
    rng = np.random.default_rng(0)
    rows_by_day = {day: generate_day(rng, day) for day in (TRAIN_DAY, VALID_DAY)}
    spec = make_spec(tmp_path, rows_by_day, model_name)
    run = TrainingRun(spec)
    run.run()
    warm_run = TrainingRun(make_next_day_spec(spec), SavedModel.from_ranker(run.ranker))
    warm_run.run()
    assert warm_run.is_warm_start
    for ranker in (run.ranker, warm_run.ranker):
        assert measure_score_ratios(ranker, rows_by_day[VALID_DAY]) == pytest.approx((1, 1), abs=0.1)
