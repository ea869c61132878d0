"""Format each command's result as lines of text. Result types are imported only for type checking, to start quickly."""

from __future__ import annotations

import json
import shlex
import sys
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from hopline.formatting import METRIC_TITLES, REFERENCE_TITLES, escape_unprintable, format_caveats, format_metrics
from hopline.schema import dates

if TYPE_CHECKING:
    from hopline.jobs.commands.build import BuildResult
    from hopline.jobs.commands.champion import PromoteResult
    from hopline.jobs.commands.clean import CleanResult
    from hopline.jobs.commands.daily import DailyResult
    from hopline.jobs.commands.demo import ShopDemoResult, TravelDemoResult
    from hopline.jobs.commands.neighbors import Neighbor, NeighborsResult, NodeSummary
    from hopline.jobs.commands.promote import RollbackResult
    from hopline.jobs.commands.schema import SchemaResult
    from hopline.jobs.commands.score import ScoreResult
    from hopline.jobs.commands.setup import PackResult, SetupResult
    from hopline.jobs.commands.status import StatusResult
    from hopline.jobs.init.command import InitResult
    from hopline.schema.splits import Partition
    from hopline.train.comparison.summary import CompareResult, ComparisonSummary
    from hopline.train.evaluation.bootstrap import Lift
    from hopline.train.evaluation.gate import GateDecision
    from hopline.train.tracking.challenger import TrainResult
    from hopline.train.tracking.registry import VersionSummary

MAX_DAY_RANGES = 4  # a longer list of ranges is abbreviated
DEMO_METRICS = ("auc", "request_auc", "ndcg", "logloss", "calibration")
SLICE_HEADER = "AUC lift by slice"


def format_setup(result: SetupResult) -> list[str]:
    return [f"Spark is ready, in {result.spark_home}"]


def format_pack(result: PackResult) -> list[str]:
    return [f"Jobs on a cluster will send {file} ({size / 1e6:,.0f} MB)" for file, size in result.archives.items()]


def format_schema(result: SchemaResult) -> list[str]:
    return [json.dumps(result.schema, indent=2)]


def format_init(result: InitResult) -> list[str]:
    lines = [result.text]
    for name, source in result.sources.items():
        days = f" on {source.days:,} days, {source.first} to {source.last}" if source.days else ""
        lines.append(f"{name}: {source.rows:,} rows{days}, from {source.files:,} file{'s' if source.files > 1 else ''}")
        for reason, row_count in source.rejected.items():
            lines.append(f"  {row_count:,} more would be rejected: {escape_unprintable(reason)}")
    for path, reason in result.skipped.items():
        lines.append(f"Skipped {escape_unprintable(path)}: {escape_unprintable(reason)}")
    if result.problem:
        return [
            *lines,
            "",
            f"Wrote {result.config}. Correct it or the logs, because training would fail:",
            result.problem,
        ]
    next_commands = [f"  {shlex.join(command)}" for command in result.next]
    return [*lines, "", f"Wrote {result.config}. Check it, and then:", *next_commands]


def format_build(result: BuildResult) -> list[str]:
    line = ", ".join(f"{row_count:,} rows in {table}" for table, row_count in result.rows.items())
    if result.report.rejected:
        line += f", {sum(result.report.rejected.values()):,} rejected"
    if not result.report.built:
        line += " (up to date)"
    count_lines = [f"  {name}: {row_counts}" for name, row_counts in (result.row_counts or {}).items()]
    return [f"{dates.format_days(result.days)}: {line}", *count_lines, *_format_outliers(result)]


def format_train(result: TrainResult) -> list[str]:
    return [*_format_training(result), *format_caveats(result.caveats, generated_data=False)]


def format_score(result: ScoreResult) -> list[str]:
    lines = [f"Scored {result.rows:,} candidates with {result.model} version {result.version} ({result.preset})."]
    if result.metrics:
        lines.append(f"{'Test rows: ' if result.judged_on else ''}{format_metrics(result.metrics)}")
    return [*lines, *format_caveats(result.caveats, generated_data=False)]


def format_compare(result: CompareResult) -> list[str]:
    return [*_format_comparison(result), *format_caveats(result.summary.caveats, generated_data=False)]


def format_promote(result: PromoteResult) -> list[str]:
    decision = result.decision
    subject = f"Version {result.challenger}" if result.challenger else "The challenger"
    lines = [f"{subject} is {decision.verdict}: {decision.reason}."]
    if decision.auc is not None:
        lines += _format_gate_metrics(decision)
    return [*lines, _format_champion(result.model, result.champion)]


def format_rollback(result: RollbackResult) -> list[str]:
    return [
        f"Rolled back the weights of version {result.rolled_back}.",
        _format_champion(result.model, result.champion),
    ]


def format_daily(result: DailyResult) -> list[str]:
    tables = ", ".join(f"{table} ({_format_day_list(days)})" for table, days in result.report.built.items())
    build_line = f"Built {tables}." if tables else f"The tables are up to date for {result.date}."
    if result.report.rejected:
        build_line += f" {sum(result.report.rejected.values()):,} rows were rejected."
    if not (update := result.update):
        return [build_line, f"No model is due: {result.skipped}."]
    training = _format_training(update.trained) if update.trained else []
    return [
        build_line,
        *training,
        *format_promote(update.promotion),
        *format_caveats(update.caveats, generated_data=False),
    ]


def format_status(result: StatusResult) -> list[str]:
    width, lines = max(map(len, [*result.tables, *result.aliases])), []
    for table, status in result.tables.items():
        states = [f"{state:<8} {_format_day_list(days)}" for state, days in vars(status).items() if days]
        for index, state in enumerate(states or ["no rows"]):
            lines.append(f"{'' if index else table:<{width}}  {state}")
    if result.holes:
        lines += ["", f"Logs are absent or far smaller than usual on {_format_day_list(result.holes)}."]
    lines.append("")
    if not result.aliases:
        lines.append(f"'{result.model}' has no challenger or champion yet.")
    for name, alias in result.aliases.items():
        decision = f"; {alias.verdict}: {alias.reason}" if alias.verdict else ""
        lines.append(f"{name:<{width}}  {_format_version(alias.version, name == 'champion')}{decision}")
    return lines


def format_clean(result: CleanResult) -> list[str]:
    lines = []
    for table, cleanup in result.tables.items():
        days_by_action = {"expired": cleanup.expired, "compacted": cleanup.compacted}
        changes = [f"{action} {_format_day_list(days)}" for action, days in days_by_action.items() if days]
        if cleanup.deleted_files:
            changes.append(f"deleted {cleanup.deleted_files:,} files")
        if changes:
            lines.append(f"{table}: {'; '.join(changes)}")
    if result.leftovers:
        lines.append(f"Deleted {result.leftovers:,} temporary files, checkpoints and private tables.")
    if not lines:
        lines.append("There is nothing to clean.")
    if result.kept_from:
        lines.append(f"Days from {result.kept_from} are kept, with all that they are built from.")
    if result.dry_run:
        lines.append("A dry run: nothing was changed.")
    return lines


def format_neighbors(result: NeighborsResult) -> list[str]:
    lines = []
    for node in result.nodes:
        statistics = ", ".join(f"{name} {_format_value(value)}" for name, value in node.statistics.items())
        lines.append(f"{node.type} {_format_node(node)} on {result.date}: {statistics}")
        for relation, neighbors in node.lists.items():
            lines += ["", f"  {relation}"]
            lines += [f"  {_format_value(neighbor.weight):>10}  {_format_node(neighbor)}" for neighbor in neighbors]
        lines.append("")
    return [*lines, f"Drawing: {result.page}"]


def format_demo(result: ShopDemoResult | TravelDemoResult) -> list[str]:
    from hopline.jobs.commands.demo import ShopDemoResult

    body = _format_shop_demo(result) if isinstance(result, ShopDemoResult) else _format_travel_demo(result)
    mlflow_ui = [str(Path(sys.executable).with_name("mlflow")), "ui", "--backend-store-uri", result.tracking_uri]
    command = f"  MLFLOW_DISABLE_TELEMETRY=true {shlex.join(mlflow_ui)}"
    return ["", *body, "", "To open MLflow, run this and go to http://127.0.0.1:5000", command, ""]


def _format_shop_demo(result: ShopDemoResult) -> list[str]:
    header = f"{'model':<16}" + "".join(f"{METRIC_TITLES[name]:>17}" for name in DEMO_METRICS)
    rows = [
        f"{preset:<16}" + "".join(f"{scores.metrics[name]:>17.4f}" for name in DEMO_METRICS)
        for preset, scores in result.models.items()
    ]
    return [f"On {result.test_day}, a day that neither model was trained or validated on:", "", header, *rows]


def _format_travel_demo(result: TravelDemoResult) -> list[str]:
    command = ["hopline", "neighbors", "user-7", "--date", str(result.graph.days[0]), "--config", result.config]
    sections = (
        _format_outliers(result.graph),
        _format_comparison(result.comparison),
        _format_training(result.challenger)[:1],
    )
    lines = [line for section in sections for line in (*section, "")]
    return [*lines, "To see whom a user travels with:", f"  {shlex.join(command)}"]


def _format_outliers(result: BuildResult) -> list[str]:
    sections = [
        ("Orders of more than {:,} passengers, which make no companions", result.large_orders),
        ("Abnormal accounts, with more than {:,} partners, which are in no group", result.abnormal_accounts),
    ]
    lines = []
    for title, outliers in sections:
        if outliers and outliers.count:
            largest = ", ".join(f"{_format_value(outlier.id)} ({outlier.size:,})" for outlier in outliers.largest)
            lines.append(f"{title.format(outliers.limit)}: {outliers.count:,}. The largest: {largest}")
    return lines


def _format_gate_metrics(decision: GateDecision) -> list[str]:
    from hopline.train.evaluation.bootstrap import format_lifts

    lines = [
        f"Over {decision.candidates:,} candidates of {decision.users:,} users, on {decision.judged_on}: "
        f"AUC {decision.auc:.4f} ({decision.auc_low:.4f} to {decision.auc_high:.4f}), "
        f"log loss {decision.logloss:.4f}, calibration {decision.calibration:.4f}"
    ]
    if decision.request_auc_low is not None:
        kept = f" that keep {100 * decision.keep_unclicked:g}% of their unclicked candidates"
        lines.append(
            f"Within requests{kept if decision.keep_unclicked < 1 else ''}: per-request AUC {decision.request_auc:.4f} "
            f"({decision.request_auc_low:.4f} to {decision.request_auc_high:.4f}), "
            f"NDCG@10 {decision.ndcg:.4f}, MRR {decision.mrr:.4f}"
        )
    metric = decision.selection_metric or "auc"
    for name, reference in (decision.references or {}).items():
        lines.append(
            f"Over {REFERENCE_TITLES[name]} ({METRIC_TITLES[metric]} {reference.metrics[metric]:.4f}): "
            f"{format_lifts(reference.lift_by_metric, metric)}"
        )
    return lines


def _format_training(result: TrainResult) -> list[str]:
    warm_start = f", warm-started from version {result.warm_start}" if result.warm_start else ""
    graph = f", with the graph of {result.graph_date}" if result.graph_date else ""
    selection = f"the best by {METRIC_TITLES[result.selection_metric]}"
    return [
        f"Registered {result.model} version {result.version} ({result.preset}) as the challenger{warm_start}{graph}.",
        f"Validation, at epoch {result.best_epoch}, {selection}: {format_metrics(result.metrics)}",
        *([f"Test: {format_metrics(result.test)}"] if result.test else []),
        *result.warnings.values(),
        f"Report: {result.report}",
    ]


def _format_comparison(result: CompareResult) -> list[str]:
    summary = result.summary
    heuristic_titles = [REFERENCE_TITLES[name] for name in summary.heuristics]
    width = max(map(len, [SLICE_HEADER, *summary.models, *heuristic_titles]))
    lines = [summary.describe_method(), "", *_format_pooled_metrics(summary, width)]
    if summary.ranking_metrics:
        lines += ["", *_format_ranking_metrics(summary, width)]
    if summary.slices:
        lines += ["", *_format_segment_lifts(summary, width)]
    return [*lines, "", *summary.describe_findings(), f"Report: {result.report}"]


def _format_pooled_metrics(summary: ComparisonSummary, width: int) -> list[str]:
    columns = "validation     AUC  log loss  precision  at 0.5     rows/s"
    lines = [f"{'model':<{width}}  {columns}  lift over {summary.baseline}"]
    for name, model in summary.models.items():
        metrics = model.metrics
        aucs = f"{100 * model.valid_auc:12.2f}{100 * metrics['auc']:8.2f}"
        threshold_precision = f"{metrics['threshold_precision']:.4f}" if "threshold_precision" in metrics else "-"
        other_metrics = f"{metrics['logloss']:10.4f}{metrics['precision']:11.4f}{threshold_precision:>8}"
        lift = model.lift.format_points() if model.lift and name != summary.baseline else ""
        lines.append(f"{name:<{width}}{aucs}{other_metrics}{model.rows_per_second:11,}  {lift}".rstrip())
    for name, heuristic in summary.heuristics.items():
        lines.append(f"{REFERENCE_TITLES[name]:<{width}}{100 * heuristic.metrics['auc']:20.2f}")
    return lines


def _format_ranking_metrics(summary: ComparisonSummary, width: int) -> list[str]:
    def format_values(metrics: dict[str, float]) -> str:
        return f"{100 * metrics['request_auc']:8.2f}{100 * metrics['ndcg']:10.2f}{100 * metrics['mrr']:8.2f}"

    lines = [f"{'within requests':<{width}}  validation     AUC   NDCG@10     MRR  {'AUC lift':<25}  NDCG@10 lift"]
    for name, model in summary.models.items():
        valid_auc = "-" if model.valid_request_auc is None else f"{100 * model.valid_request_auc:.2f}"
        auc_lift, ndcg_lift = (model.lift_by_metric[metric].format_points() for metric in ("request_auc", "ndcg"))
        lifts = "" if name == summary.baseline else f"  {auc_lift:<25}  {ndcg_lift}"
        lines.append(f"{name:<{width}}{valid_auc:>12}{format_values(model.metrics)}{lifts}")
    for name, heuristic in summary.heuristics.items():
        lines.append(f"{REFERENCE_TITLES[name]:<{width + 12}}{format_values(heuristic.metrics)}")
    return lines


def _format_segment_lifts(summary: ComparisonSummary, width: int) -> list[str]:
    lines = [f"{SLICE_HEADER:<{width}}" + "".join(f"{name.replace('_', ' '):>15}" for name in summary.slices)]
    for name, model in list(summary.models.items())[1:]:
        lines.append(
            f"{name:<{width}}" + "".join(f"{_format_lift_cell(lift):>15}" for lift in model.lift_by_slice.values())
        )
    return [*lines, "* the interval excludes zero"]


def _format_lift_cell(lift: Lift | None) -> str:
    return f"{100 * lift.value:+.2f}{'*' if lift.low * lift.high > 0 else ' '}" if lift else "- "


def _format_champion(model: str, champion: VersionSummary | None) -> str:
    if not champion:
        return f"'{model}' has no champion yet."
    return f"The champion is {model} {_format_version(champion, is_champion=True)}."


def _format_version(version: VersionSummary, is_champion: bool) -> str:
    """A champion with a graph changes its version number daily, so its trained version is always named."""
    contents = []
    if version.weights != version.version or (is_champion and version.graph_date):
        contents.append(f"the weights of version {version.weights}")
    if version.graph_date:
        contents.append(f"the graph of {version.graph_date}")
    return f"version {version.version} ({version.preset})" + (f", with {' and '.join(contents)}" if contents else "")


def _format_day_list(days: Collection[Partition]) -> str:
    ranges = dates.format_day_ranges(days)
    return ", ".join(ranges if len(ranges) <= MAX_DAY_RANGES else [f"{len(days)} days: {ranges[0]}", "…", *ranges[-2:]])


def _format_node(node: Neighbor | NodeSummary) -> str:
    return _format_value(node.id) + (f" ({_format_value(node.title)})" if node.title else "")


def _format_value(value: float | str) -> str:
    if isinstance(value, str):
        return escape_unprintable(value)
    return str(value).lower() if isinstance(value, bool) else f"{value:,.10g}"
