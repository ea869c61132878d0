"""Training on two ranks under a real `torchrun`, compared with training in one process."""

from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise

import pyarrow.parquet as pq
import pytest
import torch

from hopline.schema.tables import SAMPLES
from hopline.storage.data_files import DataFile
from hopline.train.training.checkpoint import Checkpoint
from hopline.train.training.run import TrainingRun
from tests.support.distributed import catch_divergence, run_on_two_ranks, train_model
from tests.support.signals import TRAIN_DAY, VALID_DAY
from tests.support.training import InterruptingCheckpoint, make_query_signal_spec

ONE_STEP = {"epochs": 1, "batch_size": 10**6, "optimizer": "sgd", "learning_rate": 1.0, "embedding_optimizer": "same"}
# These are row counts of files. With a single file, one rank has no rows.
UNEVEN_FILES, SINGLE_FILE, ALL_ROWS = [100, 100, 10], [70], [90, 60, 700, 650]
# Each scenario has model settings, train settings and the row counts of each day's files.
SCENARIOS = {
    "uneven_files": ({"wide": "crosses"}, ONE_STEP | {"listwise_weight": 1}, UNEVEN_FILES),
    "single_file": ({"wide": "crosses"}, ONE_STEP, SINGLE_FILE),
    "many_steps": ({"name": "fnn"}, {"batch_size": 32, "epochs": 2, "clip_norm": 1}, UNEVEN_FILES),
    "trees": ({"name": "gbdt_lr"}, {"epochs": 1}, ALL_ROWS),
    "signal": ({}, {"epochs": 2}, ALL_ROWS),
    "dropout": (
        {"dropout": 0.2, "batch_norm": True, "trees": True},
        {"batch_size": 64, "epochs": 2, "validations_per_epoch": 2},
        UNEVEN_FILES,
    ),
}


def make_multi_file_spec(directory, model, train, row_counts):
    """Make a spec that has the first rows of each day, in files of `row_counts` rows."""
    spec = make_query_signal_spec(directory, model, **train)
    samples, files_by_day = spec.snapshots[SAMPLES], {}
    for day in (TRAIN_DAY, VALID_DAY):
        (day_file,) = samples.list_files([day])
        table = pq.read_table(day_file.uri)
        files_by_day[day] = []
        for start, end in pairwise([0, *accumulate(row_counts)]):
            uri, rows = f"{day_file.uri}-{start}-{end}.parquet", table[start:end]
            pq.write_table(rows, uri)
            files_by_day[day].append(DataFile(uri, day, len(rows), 0))
    return replace(spec, snapshots={**spec.snapshots, SAMPLES: replace(samples, files_by_day=files_by_day)})


@pytest.fixture(scope="module")
def specs(tmp_path_factory):
    return {name: make_multi_file_spec(tmp_path_factory.mktemp(name), *SCENARIOS[name]) for name in SCENARIOS}


@pytest.fixture(scope="module")
def interrupted_checkpoint(specs, tmp_path_factory):
    """The path of the checkpoint of a `torchrun` launch whose rank 0 failed during the `dropout` scenario."""
    directory = tmp_path_factory.mktemp("interrupted")
    path = directory / "state.pt"
    task = partial(train_model, specs["dropout"], InterruptingCheckpoint(str(path), 0))
    process, _ = run_on_two_ranks({"interrupted": task}, directory)
    assert (process.returncode, path.exists()) == (1, True), process.stderr
    return path


@pytest.fixture(scope="module")
def results(specs, interrupted_checkpoint, tmp_path_factory):
    """The results of one `torchrun` launch that runs every scenario, then diverges, and then resumes the checkpoint."""
    directory = tmp_path_factory.mktemp("launch")
    diverging_spec = make_multi_file_spec(directory, {}, ONE_STEP | {"learning_rate": 1e30}, SINGLE_FILE)
    tasks = {name: partial(train_model, spec) for name, spec in specs.items()}
    tasks["diverged"] = partial(catch_divergence, diverging_spec)
    tasks["resumed"] = partial(train_model, specs["dropout"], Checkpoint(str(interrupted_checkpoint), 10))
    process, results_by_name = run_on_two_ranks(tasks, directory)
    assert process.returncode == 0, process.stderr
    return results_by_name


@pytest.mark.parametrize("name", ["uneven_files", "single_file"])
def test_two_rank_step_equals_single_process_step(specs, results, name):
    actual, expected = results[name], train_model(specs[name])
    assert actual.history.best_epoch.train_loss == pytest.approx(expected.history.best_epoch.train_loss, abs=1e-6)
    torch.testing.assert_close(actual.weights, expected.weights, rtol=0, atol=1e-6)
    initial_embeddings = TrainingRun(specs[name]).ranker.network.embeddings.table.weight
    assert not torch.allclose(actual.weights["embeddings.table.weight"], initial_embeddings, atol=1e-4)


@pytest.mark.parametrize("name", SCENARIOS)
def test_validation_metrics_cover_rows_of_all_ranks(results, name):
    model = results[name]
    assert model.history.best_epoch.valid.metrics == pytest.approx(model.network_evaluation.metrics, abs=1e-5)


def test_two_ranks_reach_single_process_auc(specs, results):
    expected_auc = train_model(specs["signal"]).history.best_epoch.valid.metrics["auc"]
    assert expected_auc > 0.9
    assert results["signal"].history.best_epoch.valid.metrics["auc"] == pytest.approx(expected_auc, abs=0.01)


def test_resumed_ranks_give_identical_weights(results):
    torch.testing.assert_close(results["resumed"].weights, results["dropout"].weights, rtol=0, atol=0)
    assert results["resumed"].blend == results["dropout"].blend


def test_divergence_leaves_ranks_able_to_train(results):
    assert "diverged" in results["diverged"]
    assert results["resumed"].history.epochs
