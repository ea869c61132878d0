"""The HTML report of a comparison."""

from hopline.formatting import METRIC_TITLES, REFERENCE_TITLES
from hopline.train.comparison.results import ComparisonResults
from hopline.train.comparison.summary import ComparisonSummary
from hopline.train.report.charts import COLORS
from hopline.train.report.graph_health import GraphHealth
from hopline.train.report.pages import draw_training_curves, render_page


def render_comparison_page(summary: ComparisonSummary, results: ComparisonResults, graph_health: GraphHealth) -> str:
    """Render the report. The curves and the ablations are those of each model's first seed."""
    baseline, models = results.baseline, results.models
    plotted_names = list(dict.fromkeys([baseline, *results.sort_model_names()]))[: len(COLORS)]
    curves = draw_training_curves(
        {name: models[name].trainings[0].history for name in plotted_names},
        {name: models[name].evaluations[0] for name in plotted_names},
    )
    return render_page(
        "comparison.html",
        models[baseline].spec,
        graph_health,
        title="comparison",
        summary=summary,
        titles=METRIC_TITLES | REFERENCE_TITLES,
        curves=curves,
        ablations={name: model.trainings[0].ablation for name, model in models.items()},
    )
