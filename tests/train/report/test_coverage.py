from dataclasses import astuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hopline.config.loader import build_config
from hopline.features.sample_spec import SampleSpec
from hopline.schema.relations import RELATIONS
from hopline.storage.data_files import DataFile
from hopline.storage.snapshot import Snapshot
from hopline.train.features.vocabulary import Vocabulary
from hopline.train.report import coverage
from hopline.train.training_spec import DataSplit, TrainingSpec
from tests.support.rankers import make_model_spec

DAYS = [20210601, 20210602, 20210603]  # The last has no rows.
KEYS = range(1, 30)
EMBEDDED_KEYS = [1, 2, 3, 4]


def generate_tables():
    """Return the rows of each table by day. Samples include padding and unlabeled candidates."""
    rng = np.random.default_rng(0)
    tables = {"samples": {}, "neighbors": {}, "counters": {}}
    for day in DAYS[:2]:
        tables["samples"][day] = [
            {"candidate": rng.choice([0, *KEYS], 4).tolist(), "label": rng.choice([-1, 0, 0, 1], 4).tolist()}
            for _ in range(500)
        ]
        tables["neighbors"][day] = [
            {"relation": name, "src_key": key}
            for name in ("i2i", "i2i_next", "i2q")
            for key in KEYS
            if rng.random() < 0.3
        ]
        tables["counters"][day] = [{"key": key} for key in KEYS if rng.random() < 0.4]
    return tables


def measure_tables(directory, tables):
    snapshots = {}
    for name, rows_by_day in tables.items():
        files_by_day = {}
        for day, rows in rows_by_day.items():
            path = directory / f"{name}-{day}.parquet"
            pq.write_table(pa.Table.from_pylist(rows), path)
            files_by_day[day] = [DataFile(str(path), day, len(rows), 0)]
        snapshots[name] = Snapshot(0, {}, files_by_day)
    settings = {
        "sources": {"impressions": {"path": "log.csv"}},
        "samples": {"candidates_per_row": 4, "keep_unclicked": 0.5},
        "model": {"relations": ["q2i", "i2i", "i2i_next"]},
        "train": {"reader": "arrow"},
    }
    config = build_config(settings, directory, "test")
    relations = [RELATIONS[name] for name in ("q2i", "i2i", "i2q", "i2i_next")]
    sample_spec = SampleSpec(config.samples, relations, ["query", "item"])
    spec = TrainingSpec(config, sample_spec, snapshots, DataSplit([], DAYS))
    vocabulary = Vocabulary(np.array(EMBEDDED_KEYS), np.zeros(0), np.zeros(0))
    return coverage.measure_coverage(spec, make_model_spec(config.model.apply_preset(), sample_spec), vocabulary)


def compute_expected_shares(tables, inputs):
    """Return the shown and the clicked share of the candidates that have any of `inputs`, one candidate at a time."""
    covered, totals = np.zeros(2), np.zeros(2)
    for day, rows in tables["samples"].items():
        present = {(row["relation"], row["src_key"]) for row in tables["neighbors"][day]}
        present |= {("counter", row["key"]) for row in tables["counters"][day]}
        present |= {("embedding", key) for key in EMBEDDED_KEYS}
        for row in rows:
            for key, label in zip(row["candidate"], row["label"], strict=True):
                if key and label >= 0:
                    weights = np.array([1, 1] if label else [2, 0])
                    totals += weights
                    covered += weights * any((name, key) in present for name in inputs)
    return tuple(covered / totals)


def test_coverage_equals_the_naive_implementation(tmp_path):
    tables = generate_tables()
    result = measure_tables(tmp_path, tables)
    assert list(result.lists) == ["i2i", "i2i_next"]
    shares_by_inputs = result.lists | {
        "i2i i2i_next": result.any_list,
        "embedding": result.embedding,
        "counter": result.counter,
        "i2i i2i_next embedding counter": result.any_input,
    }
    for inputs, shares in shares_by_inputs.items():
        assert astuple(shares) == pytest.approx(compute_expected_shares(tables, inputs.split())), inputs


def test_coverage_omits_counters_without_files(tmp_path):
    assert measure_tables(tmp_path, generate_tables() | {"counters": {}}).counter is None


def test_coverage_samples_many_candidates(tmp_path, monkeypatch):
    monkeypatch.setattr(coverage, "MAX_SAMPLED_SLOTS", 1000)
    tables = generate_tables()
    result = measure_tables(tmp_path, tables)
    assert 500 < result.candidate_count < 1000
    assert astuple(result.counter) == pytest.approx(compute_expected_shares(tables, ["counter"]), abs=0.1)
