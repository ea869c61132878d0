"""Draw the benchmark's ratios as a bar chart."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from hopline.train.report.charts import COLORS, STYLE


def draw_ratios(ratios: Mapping[str, float], output_file: Path) -> None:
    """Write an SVG file with one horizontal bar for each label in `ratios`."""
    with rc_context(STYLE | {"axes.grid": False}):
        figure = Figure(figsize=(6.4, 2.6), layout="constrained")
        axes = figure.add_subplot(xlabel="ratio to the baseline (dashed line); higher is better")
        bars = axes.barh(list(ratios), list(ratios.values()), 0.6, color=COLORS[0])
        axes.bar_label(bars, fmt="%.1f×", padding=3)
        axes.axvline(1, color=COLORS[-1], linestyle="--", linewidth=0.8)
        axes.margins(x=0.1)
        axes.invert_yaxis()
        figure.savefig(output_file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
