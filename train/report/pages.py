"""Render the HTML report of a training run, and the sections that it shares with the report of a comparison."""

from collections.abc import Mapping

from hopline.formatting import METRIC_TITLES, format_caveats, format_metrics
from hopline.train.evaluation.ablation import AblationReport
from hopline.train.evaluation.metrics import EvaluationResult
from hopline.train.report.charts import Chart, draw_line_chart, format_day_ticks
from hopline.train.report.diagnosis import Diagnosis, diagnose_training
from hopline.train.report.graph_health import GraphHealth
from hopline.train.report.rendering import TEMPLATES
from hopline.train.training.history import TrainingHistory
from hopline.train.training.run import TrainingResult
from hopline.train.training_spec import TrainingSpec

# The title and the x label of the chart for each attention axis.
ATTENTION_CHART_LABELS = {
    "rank": ("Attention by neighbor rank", "rank"),
    "position": ("Attention by history position", "position, newest first"),
}


def render_run_page(
    title: str,
    spec: TrainingSpec,
    result: TrainingResult,
    graph_health: GraphHealth,
    diagnosis: Diagnosis | None = None,
) -> str:
    """Render the report of one run. Without `diagnosis`, it has warnings but no coverage."""
    metrics_by_component = {
        "the network alone": result.blend.network_metrics,
        "the trees alone": result.blend.trees_metrics,
        "the final model": result.valid.metrics,
    }
    return render_page(
        "run.html",
        spec,
        graph_health,
        title=title,
        diagnosis=diagnosis or diagnose_training(spec, result),
        best_epoch=result.history.best_epoch.number,
        selection_title=METRIC_TITLES[result.valid.selection_metric],
        valid_metrics=format_metrics(result.valid.metrics),
        blend=result.blend,
        metrics_by_component={name: metrics for name, metrics in metrics_by_component.items() if metrics},
        metric_titles={name: title for name, title in METRIC_TITLES.items() if name in result.valid.metrics},
        curves=draw_training_curves({title: result.history}, {title: result.valid}),
        ablation=result.ablation,
    )


def render_page(template_name: str, spec: TrainingSpec, graph_health: GraphHealth, **variables: object) -> str:
    """Render a template that extends `report.html`, with `variables` and with those that every report needs."""
    return TEMPLATES.get_template(template_name).render(
        variables,
        days=spec.split.format_days_by_split(),
        caveats=format_caveats(spec.caveats, generated_data=bool(spec.config.demo_logs)),
        graph_health=graph_health,
        overlap_chart=_draw_overlap_chart(graph_health),
        draw_attention_charts=_draw_attention_charts,
    )


def draw_training_curves(
    histories: Mapping[str, TrainingHistory], evaluations: Mapping[str, EvaluationResult]
) -> list[Chart]:
    """Draw the loss, selection metric, ROC and reliability charts, with one line for each model in the arguments."""
    metric = next(iter(histories.values())).best_epoch.valid.selection_metric
    losses, metric_values = {}, {}
    for name, history in histories.items():
        losses[name] = [(epoch.number, epoch.train_loss) for epoch in history.epochs]
        metric_values[name] = [(epoch.number, epoch.valid.metrics[metric]) for epoch in history.epochs]
    roc_curves = {name: evaluation.roc for name, evaluation in evaluations.items()}
    reliability_curves = {name: evaluation.reliability for name, evaluation in evaluations.items()}
    return [
        draw_line_chart("Training loss", "epoch", "log loss", losses),
        draw_line_chart(f"Validation {METRIC_TITLES[metric]}", "epoch", METRIC_TITLES[metric], metric_values),
        draw_line_chart("ROC", "false positive rate", "true positive rate", roc_curves, diagonal=True),
        draw_line_chart("Calibration by score decile", "mean score", "click rate", reliability_curves, diagonal=True),
    ]


def _draw_attention_charts(ablation: AblationReport) -> list[Chart]:
    charts = []
    for axis, (title, x_label) in ATTENTION_CHART_LABELS.items():
        series = {str(name): list(enumerate(weights, 1)) for name, weights in ablation.attention[axis].items()}
        if series:
            charts.append(draw_line_chart(title, x_label, "mean weight", series, include_zero=True))
    return charts


def _draw_overlap_chart(graph_health: GraphHealth) -> Chart | None:
    days = sorted({day for health in graph_health for day in health.overlap})
    if not days:
        return None
    series = {
        health.relation.name: [(days.index(day), fraction) for day, fraction in health.overlap.items()]
        for health in graph_health
        if health.overlap
    }
    return draw_line_chart(
        "Day-to-day neighbor overlap",
        "day",
        "fraction of neighbors retained",
        series,
        tick_labels=format_day_ticks(days),
        include_zero=True,
    )
