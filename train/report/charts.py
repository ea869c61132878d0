"""Line charts as SVG. Series names can be user data, so the template renders the legend and escapes them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import StringIO
from itertools import cycle

from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hopline.schema.dates import to_date

Points = Sequence[tuple[float, float]]

COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b4c9a", "#444444")
MAX_MARKED_POINTS = 31  # A longer line has no markers.
MAX_TICK_COUNT = 8
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "hopline",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "grid.color": "#e6e6e6",
}


@dataclass(frozen=True)
class Chart:
    title: str
    svg: Markup
    legend: dict[str, str]  # the color of each series


def format_day_ticks(days: Sequence[int]) -> list[str]:
    return [f"{to_date(day):%m-%d}" for day in days]


def draw_line_chart(
    title: str,
    x_label: str,
    y_label: str,
    series: Mapping[str, Points],
    diagonal: bool = False,
    tick_labels: Sequence[str] = (),
    include_zero: bool = False,
) -> Chart:
    """Draw one line for each item of `series`.

    With `diagonal`, the chart has the reference line y = x. Otherwise the x axis has integer ticks, and
    `tick_labels[i]` names x = i. `include_zero` extends the y axis to zero, so that small differences look small.
    """
    legend = dict(zip(series, cycle(COLORS)))
    output = StringIO()
    with rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(4.4, 3.2))
        axes = figure.add_axes((0.17, 0.16, 0.79, 0.8), xlabel=x_label, ylabel=y_label)
        for name, points in series.items():
            marker = "o" if len(points) <= MAX_MARKED_POINTS else ""
            axes.plot(*zip(*points, strict=True), color=legend[name], marker=marker, markersize=3, linewidth=1.4)
        if include_zero:
            axes.axhline(0, color="#999999", linewidth=0.8)
        if diagonal:
            min_x = axes.dataLim.x0
            axes.axline((min_x, min_x), slope=1, color="#999999", linestyle="--", linewidth=0.8)
        elif tick_labels:
            stride = math.ceil(len(tick_labels) / MAX_TICK_COUNT)
            axes.set_xticks(range(0, len(tick_labels), stride), tick_labels[::stride])
        else:
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        figure.savefig(output, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg_element = "<svg" + output.getvalue().partition("<svg")[2]  # Inline SVG has no XML prolog.
    return Chart(title, Markup(svg_element), legend)
