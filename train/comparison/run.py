"""Train several models over several seeds as nested MLflow runs, and compare them. No model is registered."""

import logging
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from joblib import Parallel, cpu_count, delayed

import hopline
from hopline.config.loader import override_settings
from hopline.config.settings import CompareSettings
from hopline.results import to_json
from hopline.runtime import ignore_sigint
from hopline.schema.tables import NODES
from hopline.storage.data_files import DataFile
from hopline.train.comparison.page import render_comparison_page
from hopline.train.comparison.results import ComparisonResults
from hopline.train.comparison.summary import CompareResult
from hopline.train.comparison.trial import TrialResult, run_trial
from hopline.train.report.graph_health import GraphHealth, measure_graph_health
from hopline.train.report.pages import render_run_page
from hopline.train.tracking.registry import Registry
from hopline.train.tracking.runs import RunLogger, open_run
from hopline.train.training.device import choose_device
from hopline.train.training.run import require_both_classes
from hopline.train.training_spec import TrainingSpec

log = logging.getLogger(__name__)

MAX_DEFAULT_WORKERS = 4  # Each worker holds a whole trainer in memory.


def run_comparison(specs: Mapping[str, TrainingSpec], settings: CompareSettings) -> CompareResult:
    """Compare the models in `specs`, which maps their names to their specs. The first model is the baseline."""
    baseline, baseline_spec = next(iter(specs.items()))
    if baseline_spec.split.test:
        require_both_classes(baseline_spec, "test", baseline_spec.split.test, "compare.test_days")
    trial_specs = [
        (name, _offset_seed(spec, offset)) for name, spec in specs.items() for offset in range(settings.seeds)
    ]
    worker_count = min(len(trial_specs), settings.workers or _choose_worker_count(baseline_spec))
    log.info("training %d models with %d seeds each, %d at a time", len(specs), settings.seeds, worker_count)

    # Between two trials, joblib replaces a worker whose memory has grown. It warns, although no work is lost.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs")
    registry = Registry(baseline_spec.config.mlflow)
    health_cache = _GraphHealthCache()
    results = None
    run_name = baseline_spec.split.format_run_name("compare")
    with _hide_other_package_copies(), open_run(registry, run_name, baseline_spec) as run_logger:
        parallel = Parallel(worker_count, return_as="generator", batch_size=1, pre_dispatch="all", max_nbytes=None)
        with ignore_sigint():  # This only starts the workers.
            trials = parallel(delayed(run_trial)(name, spec) for name, spec in trial_specs)
        for (name, spec), trial in zip(trial_specs, trials, strict=True):
            results = results or ComparisonResults(baseline, spec, trial)
            results.add(name, spec, trial)
            _log_trial(registry, run_logger, name, spec, trial, health_cache.get_health(spec))
        assert results
        summary = results.build_summary()
        run_logger.log_comparison(to_json(summary), results.compute_pairwise_lifts())
        graph_spec = next((spec for spec in specs.values() if spec.config.model.uses_graph), baseline_spec)
        html = render_comparison_page(summary, results, health_cache.get_health(graph_spec))
        report_uri = run_logger.log_report(html)
    return CompareResult(summary, run_logger.run_id, report_uri)


class _GraphHealthCache:
    """Most trials share one graph, which this cache measures only once."""

    def __init__(self) -> None:
        self._health_by_files: dict[tuple[DataFile, ...], GraphHealth] = {}

    def get_health(self, spec: TrainingSpec) -> GraphHealth:
        if spec.sample_spec.is_table:
            return []
        node_files = tuple(spec.snapshots[NODES].list_files(spec.split.days))
        if node_files not in self._health_by_files:
            self._health_by_files[node_files] = measure_graph_health(spec)
        return self._health_by_files[node_files]


@contextmanager
def _hide_other_package_copies() -> Iterator[None]:
    """Remove the `sys.path` entries that hold another copy of hopline, so that worker processes import this one.

    `mlflow.pyfunc.load_model` prepends a model's stored copy, which has only the serving code.
    """

    def has_other_copy(entry: str) -> bool:
        init_file = Path(entry, hopline.__name__, "__init__.py")
        return init_file.exists() and not init_file.samefile(hopline.__file__)

    original_path = sys.path
    sys.path = [entry for entry in original_path if not has_other_copy(entry)]
    try:
        yield
    finally:
        sys.path = original_path


def _offset_seed(spec: TrainingSpec, offset: int) -> TrainingSpec:
    return replace(spec, config=override_settings(spec.config, {"train.seed": spec.config.train.seed + offset}))


def _choose_worker_count(spec: TrainingSpec) -> int:
    """Run trials in parallel on a CPU, because one of these small models cannot keep several cores busy."""
    return 1 if choose_device(spec.config.train.device).type == "cuda" else min(cpu_count(), MAX_DEFAULT_WORKERS)


def _log_trial(
    registry: Registry,
    parent: RunLogger,
    model_name: str,
    spec: TrainingSpec,
    trial: TrialResult,
    graph_health: GraphHealth,
) -> None:
    run_name = f"{model_name}, seed {spec.config.train.seed}"
    history, valid = trial.training.history, trial.training.valid
    with open_run(registry, run_name, spec, parent) as run_logger:
        for epoch in history.epochs:
            run_logger.log_epoch(epoch)
        run_logger.log_final_metrics(trial.training, trial.holdout.evaluation if spec.split.test else None)
        run_logger.log_report(render_run_page(run_name, spec, trial.training, graph_health))
    log.info("%s: validation %s, at epoch %d", run_name, valid.format_selection_metric(), history.best_epoch.number)
