"""Log the parameters, metrics and artifacts of a training or a comparison to its MLflow run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import pandas as pd
from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.tracking.context.registry import resolve_tags
from mlflow.utils.autologging_utils import disable_autologging
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID
from mlflow.utils.time import get_current_time_millis
from mlflow.utils.uri import append_to_uri_path

from hopline.train.evaluation.metrics import EvaluationResult
from hopline.train.tracking.registry import MODEL_TAG, Registry
from hopline.train.training.device import choose_device
from hopline.train.training.history import EpochResult
from hopline.train.training.run import TrainingResult
from hopline.train.training_spec import TrainingSpec

REPORT_FILE = "report.html"


@dataclass(frozen=True)
class RunLogger:
    """A logger for one explicit run, independent of the process's active run and of MLflow's asynchronous mode."""

    client: MlflowClient
    run_id: str

    def log_parameters(self, spec: TrainingSpec) -> None:
        parameters = spec.collect_parameters()
        parameters["train"]["device"] = choose_device(spec.config.train.device).type
        # Deeper keys can be the user's column names, which MLflow may reject as parameter names.
        flattened = pd.json_normalize(parameters, max_level=2).iloc[0].dropna().to_dict()
        entries = [Param(key, str(value)) for key, value in flattened.items()]
        self.client.log_batch(self.run_id, params=entries, synchronous=True)

    def log_epoch(self, epoch: EpochResult) -> None:
        training_metrics = {"train_loss": epoch.train_loss, "rows_per_second": epoch.rows_per_second}
        self._log_metrics(_prefix_metrics("valid_", epoch.valid) | training_metrics, epoch.number)

    def log_final_metrics(self, result: TrainingResult, test: EvaluationResult | None) -> None:
        """Log the final metrics at step 0, and the reliability curve with one step for each score decile."""
        test_metrics = _prefix_metrics("test_", test) if test else {}
        valid, blend = result.valid, result.blend
        training_metrics = {
            "best_epoch": result.history.best_epoch.number,
            "network_weight": blend.network_weight,
            "trees_weight": blend.trees_weight,
            "tree_count": blend.tree_count,
            "uncalibrated_ratio": blend.uncalibrated_ratio,
        }
        self._log_metrics(valid.metrics | training_metrics | test_metrics, 0)
        self.set_tag("selection_metric", valid.selection_metric)
        for step, (mean_score, click_rate) in enumerate(valid.reliability, 1):
            self._log_metrics({"reliability_mean_score": mean_score, "reliability_click_rate": click_rate}, step)

    def log_comparison(self, summary: dict[str, object], pairwise_lifts: pd.DataFrame) -> None:
        self.client.log_dict(self.run_id, summary, "comparison.json")
        self.client.log_text(self.run_id, pairwise_lifts.to_csv(index=False), "pairs.csv")

    def log_report(self, html: str) -> str:
        """Store the HTML report as an artifact, and return its URI."""
        self.client.log_text(self.run_id, html, REPORT_FILE)
        return append_to_uri_path(self.client.get_run(self.run_id).info.artifact_uri, REPORT_FILE)

    def set_tag(self, key: str, value: str) -> None:
        self.client.set_tag(self.run_id, key, value, synchronous=True)

    def _log_metrics(self, metrics: Mapping[str, float], step: int) -> None:
        timestamp = get_current_time_millis()
        entries = [Metric(key, value, timestamp, step) for key, value in metrics.items()]
        self.client.log_batch(self.run_id, entries, synchronous=True)


@contextmanager
def open_run(
    registry: Registry, run_name: str, spec: TrainingSpec, parent: RunLogger | None = None, **tags: str
) -> Iterator[RunLogger]:
    """Create a run with the parameters of `spec`. It ends as FINISHED, or as FAILED if the block raises."""
    client = registry.client
    tags[MODEL_TAG] = registry.name
    if parent:
        tags[MLFLOW_PARENT_RUN_ID] = parent.run_id
    # `resolve_tags` adds MLflow's standard tags for the user, the source file and the Git commit.
    run = client.create_run(registry.get_or_create_experiment(), tags=resolve_tags(tags), run_name=run_name)
    run_logger = RunLogger(client, run.info.run_id)
    try:
        run_logger.log_parameters(spec)
        with disable_autologging():  # It would log LightGBM's trees to the user's active run, or start a run for them.
            yield run_logger
    except BaseException:
        client.set_terminated(run_logger.run_id, "FAILED")
        raise
    client.set_terminated(run_logger.run_id, "FINISHED")


def _prefix_metrics(prefix: str, evaluation: EvaluationResult) -> dict[str, float]:
    return {prefix + name: value for name, value in evaluation.metrics.items()}
