"""Collect the trials of a comparison, and compute each model's mean metrics and its lift over the other models."""

from collections import defaultdict
from dataclasses import asdict, dataclass, field, replace
from itertools import permutations
from statistics import fmean

import numpy as np
import pandas as pd

from hopline.arrays import Columns
from hopline.train.comparison.segments import build_segments
from hopline.train.comparison.summary import ComparisonSummary, GraphLift, ModelSummary, SegmentSummary
from hopline.train.comparison.trial import TrialResult
from hopline.train.evaluation.baselines import compute_baseline_scores
from hopline.train.evaluation.bootstrap import Bootstrap, Lift, compare_with_reference, compute_lift, compute_lifts
from hopline.train.evaluation.metrics import EvaluationResult
from hopline.train.training.run import TrainingResult
from hopline.train.training_spec import TrainingSpec


@dataclass(frozen=True)
class ModelResults:
    """The trials of one model. Every list has one item for each seed."""

    spec: TrainingSpec
    trainings: list[TrainingResult] = field(default_factory=list)
    evaluations: list[EvaluationResult] = field(default_factory=list)  # on the holdout days
    resampled_metrics: list[Columns] = field(default_factory=list)  # the results of `Bootstrap.compute_metrics`
    aucs_by_segment: dict[str, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))

    @property
    def valid_metrics(self) -> dict[str, float]:
        """The validation metrics of the final models, averaged over seeds."""
        return _average_metrics([training.valid for training in self.trainings])


class ComparisonResults:
    """The results of all models. The baseline's first trial defines the candidates and the segments for every model."""

    def __init__(self, baseline: str, spec: TrainingSpec, trial: TrialResult) -> None:
        self.baseline = baseline
        self.models: dict[str, ModelResults] = {}
        self._baseline_spec = spec
        self._candidates = trial.holdout.candidates
        # All models have the same validation rows, and therefore the same selection metric.
        self._selection_metric = trial.training.valid.selection_metric
        self._bootstrap = Bootstrap(
            self._candidates["user_key"], self._candidates["label"], self._candidates.get("request_key")
        )
        self._segments = build_segments(spec, trial.holdout)

    def add(self, model_name: str, spec: TrainingSpec, trial: TrialResult) -> None:
        candidates = trial.holdout.candidates
        if not all(np.array_equal(candidates[name], self._candidates[name]) for name in trial.holdout.key_columns):
            raise AssertionError(f"{model_name} and {self.baseline} were evaluated on different rows")
        model = self.models.setdefault(model_name, ModelResults(spec))
        model.trainings.append(trial.training)
        model.evaluations.append(trial.holdout.evaluation)
        model.resampled_metrics.append(self._bootstrap.compute_metrics(candidates["score"]))
        for segment_name, segment in self._segments.items():
            model.aucs_by_segment[segment_name].append(self._bootstrap.compute_aucs(candidates["score"], segment.mask))

    def sort_model_names(self) -> list[str]:
        """Return the names of the models, in descending order of the selection metric on the validation days."""
        return sorted(self.models, key=lambda name: -self.models[name].valid_metrics[self._selection_metric])

    def build_summary(self) -> ComparisonSummary:
        spec = self._baseline_spec
        undated_links = sorted({relation for model in self.models.values() for relation in model.spec.undated_links})
        best_model = self.sort_model_names()[0]
        best_metrics = self.models[best_model].resampled_metrics
        return ComparisonSummary(
            baseline=self.baseline,
            judged_on="test" if spec.split.test else "validation",
            selection_metric=self._selection_metric,
            days=spec.split.format_days_by_split(),
            seeds=len(self.models[self.baseline].trainings),
            candidates=len(self._candidates["label"]),
            users=None if spec.sample_spec.is_table else self._bootstrap.user_count,
            slices={
                name: SegmentSummary(segment.title, segment.rule, int(segment.mask.sum()))
                for name, segment in self._segments.items()
            },
            models={name: self._summarize_model(name) for name in self.models},
            best_model=best_model,
            heuristics={
                name: compare_with_reference(best_metrics, self._bootstrap.compute_metrics(scores))
                for name, scores in compute_baseline_scores(spec, self._candidates).items()
            },
            graph_lift=self._compute_graph_lift(),
            caveats=replace(spec.caveats, undated_links=undated_links),
        )

    def compute_pairwise_lifts(self) -> pd.DataFrame:
        """Return the lift of every model over every other, in the columns `model`, `over`, `value`, `low`, `high`.

        Those describe the AUC. Each ranking metric adds three more, such as `ndcg_value`.
        """
        rows = []
        for model_name, reference_name in permutations(self.models, 2):
            row = {"model": model_name, "over": reference_name}
            for metric, lift in self._compute_lifts(model_name, reference_name).items():
                prefix = "" if metric == "auc" else f"{metric}_"
                row |= {prefix + key: value for key, value in asdict(lift).items()}
            rows.append(row)
        return pd.DataFrame(rows)

    def _summarize_model(self, model_name: str) -> ModelSummary:
        model, baseline = self.models[model_name], self.models[self.baseline]
        lifts = self._compute_lifts(model_name, self.baseline)
        return ModelSummary(
            metrics=_average_metrics(model.evaluations),
            auc_by_seed=[evaluation.metrics["auc"] for evaluation in model.evaluations],
            valid_auc=model.valid_metrics["auc"],
            valid_request_auc=model.valid_metrics.get("request_auc"),
            rows_per_second=round(fmean(training.history.rows_per_second for training in model.trainings)),
            lift=lifts.get("auc"),
            lift_by_metric=lifts,
            lift_by_slice={
                name: compute_lift(np.stack(aucs), np.stack(baseline.aucs_by_segment[name]))
                for name, aucs in model.aucs_by_segment.items()
            },
        )

    def _compute_graph_lift(self) -> GraphLift | None:
        """Compare the best graph model with the best graph-free model, each selected on the validation days."""
        best_by_uses_graph: dict[bool, str] = {}
        for name in self.sort_model_names():
            settings = self.models[name].spec.config.model
            # item_cf lacks most of the other models' inputs, so its AUC does not show what a graph adds to them.
            if not settings.is_item_cf:
                best_by_uses_graph.setdefault(settings.uses_graph, name)
        if len(best_by_uses_graph) < 2:
            return None
        graph_model, graph_free_model = best_by_uses_graph[True], best_by_uses_graph[False]
        lifts = self._compute_lifts(graph_model, graph_free_model)
        return GraphLift(graph_model, graph_free_model, lifts["auc"], lifts) if lifts else None

    def _compute_lifts(self, model_name: str, reference_name: str) -> dict[str, Lift]:
        return compute_lifts(self.models[model_name].resampled_metrics, self.models[reference_name].resampled_metrics)


def _average_metrics(evaluations: list[EvaluationResult]) -> dict[str, float]:
    return pd.DataFrame(evaluation.metrics for evaluation in evaluations).mean().to_dict()
