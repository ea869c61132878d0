"""Lake tables, and rankers of a `table` source, built without Spark from the keys that the ETL would write."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hopline.arrays import to_lists
from hopline.config.model import ModelSettings
from hopline.config.settings import SampleSettings, TrainSettings
from hopline.features.sample_spec import SampleSpec
from hopline.storage.data_files import DataFile
from hopline.storage.snapshot import Snapshot
from hopline.train.model.ranker import Ranker
from hopline.train.training.fit_vocabulary import fit_vocabulary
from tests.support.rankers import make_model_spec


def make_rows(categories=None, numbers=None):
    """Make the `samples` columns of a tabular source from a matrix of category keys or of numbers."""
    rows = {}
    if categories is not None:
        rows["categories"] = np.array(categories, int)
    if numbers is not None:
        rows["numbers"] = np.array(numbers, float)
    ones = np.ones((len(numbers if categories is None else categories), 1), int)
    return rows | {"candidate": ones, "label": ones, "user_key": ones[:, 0], "date": ones[:, 0]}


def write_snapshot(directory, name, columns_by_day):
    files_by_day = {}
    for day, columns in columns_by_day.items():
        path = directory / f"{name}-{day}.parquet"
        table = pa.table({key: to_lists(values) if values.ndim == 2 else values for key, values in columns.items()})
        pq.write_table(table, path)
        files_by_day[day] = [DataFile(str(path), day, len(table), 0)]
    return Snapshot(0, dict.fromkeys(map(str, files_by_day), name), files_by_day)


def fit_ranker(rows, category_slots=None, max_vocabulary=1000, spec_fields=(), **model):
    """Build an untrained ranker whose vocabulary is fitted to `rows`. Numeric features are named x0, x1 and so on."""
    numbers = [f"x{index}" for index in range(rows["numbers"].shape[1])] if "numbers" in rows else []
    sample_spec = SampleSpec(
        SampleSettings(habits=False), [], [], category_slots=category_slots or {}, numbers=numbers, is_table=True
    )
    model_settings = ModelSettings(name="mlp", **model).apply_preset()
    model_spec = replace(make_model_spec(model_settings, sample_spec), **dict(spec_fields))
    chunks = [
        {name: column[start : start + 7] for name, column in rows.items()} for start in range(0, len(rows["date"]), 7)
    ]
    dataset = SimpleNamespace(iter_chunks=lambda columns: chunks)
    train_settings = TrainSettings(min_count=2, max_vocabulary=max_vocabulary)
    return Ranker(model_spec, fit_vocabulary(dataset, model_spec, {}, train_settings).vocabulary, {})
