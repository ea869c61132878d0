"""The typed result of a comparison. This module imports neither PyTorch nor MLflow."""

from dataclasses import dataclass, field
from typing import Literal

from hopline.formatting import METRIC_TITLES, RANKING_METRICS, REFERENCE_TITLES
from hopline.results import FLATTEN, Caveats, CommandResult
from hopline.train.evaluation.bootstrap import Lift, ReferenceResult, format_lifts


@dataclass(frozen=True)
class SegmentSummary:
    title: str
    rule: str
    candidates: int


@dataclass(frozen=True)
class ModelSummary:
    """One model's results, averaged over seeds. A lift is None if its candidates do not have both classes."""

    metrics: dict[str, float] = field(metadata=FLATTEN)  # on the holdout days
    auc_by_seed: list[float]
    valid_auc: float
    valid_request_auc: float | None
    rows_per_second: int
    lift: Lift | None  # in AUC, over the baseline
    lift_by_metric: dict[str, Lift]
    lift_by_slice: dict[str, Lift | None]


@dataclass(frozen=True)
class GraphLift:
    """The lift of the best graph model, `model`, over the best graph-free model, `over`."""

    model: str
    over: str
    lift: Lift = field(metadata=FLATTEN)  # in AUC
    lift_by_metric: dict[str, Lift]


@dataclass(frozen=True)
class ComparisonSummary:
    baseline: str
    judged_on: Literal["test", "validation"]
    selection_metric: str  # selects the best epochs and the best models, on the validation days
    days: dict[str, str] = field(metadata=FLATTEN)  # `train_days`, `valid_days` and, if there are any, `test_days`
    seeds: int
    candidates: int
    users: int | None  # None for a table
    slices: dict[str, SegmentSummary]
    models: dict[str, ModelSummary]  # The baseline is first.
    best_model: str
    heuristics: dict[str, ReferenceResult]  # The lifts are those of `best_model`.
    graph_lift: GraphLift | None
    caveats: Caveats = field(metadata=FLATTEN)

    @property
    def ranking_metrics(self) -> list[str]:
        """The names of the ranking metrics, or none if no holdout request has both classes."""
        return [name for name in RANKING_METRICS if name in self.models[self.baseline].lift_by_metric]

    def describe_findings(self) -> list[str]:
        """Return a sentence about the graph's lift, if there is one, and a sentence about each heuristic baseline."""
        metric = self.selection_metric if self.ranking_metrics else "auc"
        sentences = []
        if graph_lift := self.graph_lift:
            lift = graph_lift.lift_by_metric[metric]
            effect = "helps" if lift.low > 0 else "hurts" if lift.high < 0 else "makes no clear difference"
            sentences.append(
                f"The graph {effect}: {format_lifts(graph_lift.lift_by_metric, metric)}, "
                f"for {graph_lift.model} over {graph_lift.over}, the best on validation with and without it."
            )
        for name, result in self.heuristics.items():
            sentences.append(
                f"Over {REFERENCE_TITLES[name]}: {format_lifts(result.lift_by_metric, metric)}, "
                f"for {self.best_model}, the best on validation."
            )
        return sentences

    def describe_method(self) -> str:
        """Explain which data the AUCs were measured on, and how their intervals were computed."""
        seeds = "one seed" if self.seeds == 1 else f"the mean of {self.seeds} seeds"
        if self.users:
            data = f"{self.candidates:,} candidates of {self.users:,} users on the {self.judged_on} days"
        else:
            data = f"{self.candidates:,} {self.judged_on} rows"
        sentences = [f"AUC × 100, {seeds}, on {data}."]
        sentences.append(
            f"The best epochs and models are selected by validation {METRIC_TITLES[self.selection_metric]}."
        )
        if self.judged_on == "validation":
            sentences.append("That is the same data, so the metrics are optimistic.")
        resampling_unit = "users" if self.users else "rows"
        sentences.append(f"Intervals are 95%, from a paired bootstrap over {resampling_unit} and seeds.")
        return " ".join(sentences)


@dataclass(frozen=True)
class CompareResult(CommandResult):
    summary: ComparisonSummary = field(metadata=FLATTEN)
    run_id: str  # the parent run
    report: str  # the URI of the HTML report
