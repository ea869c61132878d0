"""Train one model, log the training as an MLflow run, and register the model as the challenger."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import metadata

from hopline.errors import DivergedError
from hopline.fingerprint import compute_fingerprint
from hopline.results import FLATTEN, OMIT_DEFAULT, Caveats, CommandResult
from hopline.schema.tables import SAMPLES, TRAINING_CHECKPOINT_DIRECTORY
from hopline.storage.locks import acquire_lock
from hopline.train.evaluation.evaluate import evaluate_ranker
from hopline.train.model.serialization import load_saved_model
from hopline.train.report.diagnosis import diagnose_training
from hopline.train.report.graph_health import measure_graph_health
from hopline.train.report.pages import render_run_page
from hopline.train.tracking.download import download_model
from hopline.train.tracking.export import publish_model
from hopline.train.tracking.registry import CHALLENGER, CHAMPION, ModelVersion, Registry
from hopline.train.tracking.runs import RunLogger, open_run
from hopline.train.training import distributed
from hopline.train.training.checkpoint import Checkpoint
from hopline.train.training.history import EpochResult
from hopline.train.training.run import TrainingResult, TrainingRun, count_classes
from hopline.train.training_spec import TrainingSpec

log = logging.getLogger(__name__)

DIVERGED_TAG = "diverged"  # on a run; its value is the error message


@dataclass(frozen=True, kw_only=True)
class TrainResult(CommandResult):
    model: str
    version: int
    preset: str
    metrics: dict[str, float] = field(metadata=FLATTEN)  # on the validation days, at the best epoch
    test: dict[str, float] | None = field(default=None, metadata=OMIT_DEFAULT)
    rows: int  # the training candidates in one epoch
    rows_per_second: int
    best_epoch: int
    selection_metric: str  # the key of `metrics` that selected the best epoch
    warm_start: int | None  # the trained version that training started from
    caveats: Caveats = field(metadata=FLATTEN)
    warnings: dict[str, str]  # a description of each problem that the report diagnoses
    graph_date: int | None
    run_id: str
    report: str  # the URI of the HTML report


def train_challenger(spec: TrainingSpec) -> TrainResult:
    with _lock_training(spec) as registry:
        return _train_and_register(spec, registry)


def ensure_challenger(spec: TrainingSpec) -> tuple[ModelVersion, TrainResult | None]:
    """Make the version with `spec.fingerprint` the challenger, training it only if it does not exist.

    The result is None if the version existed. If an earlier run diverged, its error is raised without retraining.
    """
    with _lock_training(spec) as registry:
        if version := registry.find_trained_version(spec.fingerprint):
            registry.set_alias(CHALLENGER, version)
            return version, None
        for run in registry.find_runs(spec.fingerprint):
            if error_message := run.data.tags.get(DIVERGED_TAG):
                raise DivergedError(error_message)
        result = _train_and_register(spec, registry)
        return registry.get_version(result.version), result


@contextmanager
def _lock_training(spec: TrainingSpec) -> Iterator[Registry]:
    """Exclude other processes that train `spec`. Any unfinished run of it must then belong to a dead process."""
    lock_uri = f"{spec.config.lake}/{TRAINING_CHECKPOINT_DIRECTORY}/{spec.fingerprint}.lock"
    with acquire_lock(lock_uri, "the same training"):
        registry = Registry(spec.config.mlflow)
        registry.close_dead_runs(spec.fingerprint)
        yield registry


def _train_and_register(spec: TrainingSpec, registry: Registry) -> TrainResult:
    preset, split = spec.config.model.name, spec.split
    serving_day = None if spec.sample_spec.is_table else spec.serving_day
    training, start_version = _prepare_training(spec, registry)
    warm_start = start_version.trained_version if start_version else None
    checkpoint = _create_checkpoint(spec, start_version)
    with open_run(registry, split.format_run_name(preset), spec, inputs=spec.fingerprint) as run_logger:
        result = _run_training(training, checkpoint, run_logger)
        test = None
        if count_classes(spec, split.test).all():
            test = evaluate_ranker(training.ranker, spec.open_dataset(split.test))
        run_logger.log_final_metrics(result, test)
        diagnosis = diagnose_training(spec, result, training.ranker)
        report_uri = run_logger.log_report(render_run_page(preset, spec, result, measure_graph_health(spec), diagnosis))
        tags = {"inputs": spec.fingerprint, "warm_start": warm_start}
        version = publish_model(registry, training.ranker, spec.snapshots, serving_day, run_logger.run_id, **tags)
    registry.set_alias(CHALLENGER, version)
    checkpoint.remove()
    return TrainResult(
        model=registry.name,
        version=version.number,
        preset=preset,
        metrics=result.valid.metrics,
        test=test.metrics if test else None,
        rows=training.candidate_count,
        rows_per_second=round(result.history.rows_per_second),
        best_epoch=result.history.best_epoch.number,
        selection_metric=result.valid.selection_metric,
        warm_start=warm_start,
        caveats=spec.caveats,
        warnings=diagnosis.warnings,
        graph_date=serving_day,
        run_id=run_logger.run_id,
        report=report_uri,
    )


def _prepare_training(spec: TrainingSpec, registry: Registry) -> tuple[TrainingRun, ModelVersion | None]:
    """Return the training, and the version that it warm-starts from, if any."""
    champion = registry.get_version_by_alias(CHAMPION) if spec.config.train.warm_start else None
    if not champion:
        return TrainingRun(spec, None), None
    with download_model(registry, champion) as model:
        training = TrainingRun(spec, load_saved_model(model.bundle_directory))
    return training, champion if training.is_warm_start else None


def _create_checkpoint(spec: TrainingSpec, start_version: ModelVersion | None) -> Checkpoint:
    """Name the checkpoint after all that determines the batch order, so that only an identical training resumes it."""
    fingerprint = compute_fingerprint(
        spec.fingerprint,
        [file.uri.removeprefix(spec.config.lake) for file in spec.snapshots[SAMPLES].list_files(spec.split.train)],
        start_version.run_id if start_version else None,
        metadata.version("hopline"),
        distributed.get_world_size(),
    )
    uri = f"{spec.config.lake}/{TRAINING_CHECKPOINT_DIRECTORY}/{fingerprint}.pt"
    return Checkpoint(uri, spec.config.train.checkpoint_minutes)


def _run_training(training: TrainingRun, checkpoint: Checkpoint, run_logger: RunLogger) -> TrainingResult:
    def report_epoch(epoch: EpochResult) -> None:
        run_logger.log_epoch(epoch)
        log.info(
            "%s epoch %d: loss %.4f, validation %s, %s rows/s",
            training.ranker.model_spec.model.name,
            epoch.number,
            epoch.train_loss,
            epoch.valid.format_selection_metric(),
            f"{epoch.rows_per_second:,.0f}",
        )

    try:
        return training.run(report_epoch, checkpoint)
    except DivergedError as error:
        run_logger.set_tag(DIVERGED_TAG, str(error))
        checkpoint.remove()
        raise
