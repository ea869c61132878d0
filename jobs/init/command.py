"""`hopline init`: infer the sources, index them as a job would, and write the configuration."""

import json
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hopline.config.base import format_validation_error
from hopline.config.loader import apply_overrides, build_config, parse_setting, resolve_path
from hopline.config.settings import Config
from hopline.config.source import Source, to_list
from hopline.errors import InputError
from hopline.etl.ingestion.rejects import count_rejects_by_reason
from hopline.etl.ingestion.source_index import SourceIndex
from hopline.etl.sources.file_layout import UnreadableFileError
from hopline.etl.spark.session import start_spark
from hopline.jobs.init.date_ranges import choose_date_ranges
from hopline.jobs.init.file_groups import FileGroup, group_files
from hopline.jobs.init.readiness import validate_source_ids, validate_training_inputs
from hopline.jobs.init.source_inference import LINKS, SOURCE_CLASSES, InferredSource, infer_source
from hopline.jobs.init.source_selection import TABLE_KEY, add_clicks_to_history, select_sources
from hopline.jobs.init.suggestions import Suggestions, suggest_settings
from hopline.jobs.init.yaml_writer import KeyPath, dump_commented_yaml
from hopline.jobs.pipeline.context import PipelineContext, open_context
from hopline.results import OMIT_DEFAULT, CommandResult
from hopline.schema.splits import filter_calendar_days
from hopline.schema.tables import ATTRIBUTE_TABLES, CLICKS, EVENTS, IMPRESSIONS, TABLE, TICKETS
from hopline.storage.filesystem import is_s3

SCHEMA_FILE = "hopline.schema.json"
FILE_HEADER = f"""\
# yaml-language-server: $schema={SCHEMA_FILE}
# Check these inferred settings. docs/data.md and docs/configuration.md in hopline's repository list every key.
"""
COMMENTS: dict[KeyPath, str] = {
    ("sources", EVENTS): "a user interacted with an item or used a query",
    ("sources", IMPRESSIONS): "a candidate was shown, and was clicked or not",
    ("sources", CLICKS): "a click, which labels its impression",
    ("sources", TICKETS): "one passenger of one order",
    ("sources", TABLE): "tabular rows, with no graph",
    ("sources", LINKS): "edges between users; set src_type and dst_type for other nodes",
    **{("sources", table): "attributes; remove any that were computed from the logs" for table in ATTRIBUTE_TABLES},
    ("timezone",): "defines when a day starts, and applies to times without a zone",
    ("sources", EVENTS, "where"): "the other rows are assumed to be returns, or to concern no item",
    ("sources", EVENTS, "event_weights"): "each type counts this much in the graph; 0 is no edge and no positive",
    ("sources", IMPRESSIONS, "features"): "uncomment those that are known before the click",
    ("sources", TABLE, "features"): "each must be known before the click",
    ("graph", "window_days"): "a day's graph is built from this many preceding days",
    ("graph", "top_n"): "neighbors kept for each node",
    ("graph", "rank_by"): "in a sparse log, most pairs co-occur by chance",
    ("graph", "relations"): "the defaults, and those that suit ordered sessions or returning users",
    ("features", "embedding_size"): "users return, so the user-item graph is factorized",
    ("samples", "candidate"): "the type of node that is ranked",
    ("samples", "history_days"): "the maximum age of a user's history",
    ("train", "days"): "training days, just before the validation days",
    ("train", "valid_days"): "validation days for early stopping, ending with --date",
}
SUSPECT_FEATURE_COMMENTS = {
    TABLE: "it varies only among clicked rows",
    **dict.fromkeys(ATTRIBUTE_TABLES, "an undated number; uncomment it unless it was computed from the logs"),
}


@dataclass(frozen=True)
class SourceSummary:
    files: int
    rows: int
    rejected: dict[str, int]  # row counts by reason
    first: int | None = field(default=None, metadata=OMIT_DEFAULT)
    last: int | None = field(default=None, metadata=OMIT_DEFAULT)
    days: int = field(default=0, metadata=OMIT_DEFAULT)


@dataclass(frozen=True)
class InitResult(CommandResult):
    config: str
    text: str
    sources: dict[str, SourceSummary]
    skipped: dict[str, str]  # the reason, by path
    next: list[list[str]]
    problem: str | None = field(default=None, metadata=OMIT_DEFAULT)  # why there is no next command


class _UserSourceSettings(Source):
    """The keys of a source that the user sets for every file."""

    roles = tuple(dict.fromkeys(role for source_class in SOURCE_CLASSES.values() for role in source_class.roles))


def run_init(paths: Sequence[str], config_file: str | Path, overrides: Sequence[str] = ()) -> InitResult:
    """Write `config_file`. A key of a source among `overrides`, such as `encoding`, applies to every source."""
    read_errors: dict[str, UnreadableFileError] = {}
    while True:  # Damage beyond the start of a file appears only when its rows are read.
        try:
            return _write_config(paths, config_file, overrides, read_errors)
        except UnreadableFileError as error:
            if read_errors.setdefault(error.file, error) is not error:
                raise


def _write_config(
    paths: Sequence[str],
    config_file: str | Path,
    overrides: Sequence[str],
    read_errors: Mapping[str, UnreadableFileError],
) -> InitResult:
    file = Path(config_file)
    if file.exists():
        raise InputError(f"{file} exists; delete it, or name another with --config")
    directory = file.parent.absolute()
    settings = dict(parse_setting(override, "--set") for override in overrides)
    source_keys = [key for key in settings if key.partition(".")[0] in _UserSourceSettings.model_fields]
    source_settings = {key: settings.pop(key) for key in source_keys}
    sources, skipped = _infer_sources([resolve_path(path, Path.cwd()) for path in paths], source_settings, read_errors)

    def build_values(suggestions: Mapping[str, Any]) -> dict[str, Any]:
        by_key = {".".join(key): _format_source_settings(source.settings, directory) for key, source in sources.items()}
        return apply_overrides({}, by_key | {"timezone": "UTC", **suggestions} | settings)

    def open_inferred_context(suggestions: Mapping[str, Any]) -> AbstractContextManager[PipelineContext]:
        return open_context(build_config(build_values(suggestions), directory, "init"))

    if (table := sources.get(TABLE_KEY)) and "time" in table.settings.get("columns", {}):
        with open_inferred_context({}) as context:
            if not choose_date_ranges(context.source_indexes[TABLE].row_counts):
                table.use_random_split()
    if (events := sources.get(("sources", EVENTS))) and (impressions := sources.get(("sources", IMPRESSIONS))):
        with open_inferred_context({}) as context:
            if _ends_before_requests(context):
                add_clicks_to_history(events, impressions)
    with open_inferred_context({}) as context:
        suggestions = suggest_settings(context)
    with open_inferred_context(suggestions.settings) as context:
        problem = _find_problem(context, suggestions)
    values = build_values(suggestions.settings)

    text = _render_config(values, sources)
    try:
        file.write_text(FILE_HEADER + text, encoding="utf-8")
        file.with_name(SCHEMA_FILE).write_text(json.dumps(Config.model_json_schema(), indent=2) + "\n")
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}; name another with --config") from None
    indexes = (index for index in context.source_indexes.values() if not index.source_table.is_derived)
    summaries = {index.source_table.name: _summarize_source(index) for index in indexes}
    config_option = [] if file == Path("hopline.yaml") else ["--config", str(file)]
    commands = [] if problem else [["hopline", *command, *config_option] for command in suggestions.commands]
    return InitResult(str(file), text, summaries, skipped, commands, problem)


def _infer_sources(
    paths: Sequence[str], source_settings: Mapping[str, Any], read_errors: Mapping[str, UnreadableFileError]
) -> tuple[dict[KeyPath, InferredSource], dict[str, str]]:
    """Return the sources by their keys in the configuration, and the reason that each other path is skipped."""
    try:
        user_settings = _UserSourceSettings.model_validate(apply_overrides({"path": ""}, source_settings))
    except ValidationError as error:
        raise InputError(f"--set: {format_validation_error(error)}") from None
    groups, skipped = group_files(paths, user_settings, read_errors)

    def infer(group: FileGroup, kind: str | None) -> InferredSource:
        return infer_source(start_spark("UTC", any(map(is_s3, paths))), group, user_settings, kind)

    return select_sources(groups, infer, skipped), skipped


def _ends_before_requests(context: PipelineContext) -> bool:
    """Return whether the events are a history that stops where the impressions start."""
    event_days, request_days = (context.source_indexes[table].calendar_days for table in (EVENTS, IMPRESSIONS))
    return bool(event_days and request_days) and event_days[-1] <= request_days[0]


def _find_problem(context: PipelineContext, suggestions: Suggestions) -> str | None:
    """Return the reason that the first suggested command would fail, if there is one."""
    try:
        validate_source_ids(context)
        if suggestions.commands[0][0] == "train":
            validate_training_inputs(context, suggestions.last_day)
    except InputError as error:
        return str(error)
    return None


def _format_source_settings(settings: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Return the settings with `features` last, and with `path` relative to `directory` if it is inside it."""
    ordered = {key: settings[key] for key in sorted(settings, key=lambda key: key == "features")}
    path, prefix = settings["path"], f"{directory}/"
    relative_path = path.removeprefix(prefix) if isinstance(path, str) else [item.removeprefix(prefix) for item in path]
    return ordered | {"path": relative_path}


def _summarize_source(index: SourceIndex) -> SourceSummary:
    days = filter_calendar_days(index.row_counts)
    return SourceSummary(
        files=len(index.file_fingerprints),
        rows=index.row_counts.total(),
        rejected=dict(count_rejects_by_reason(index.statistics)),
        first=min(days, default=None),
        last=max(days, default=None),
        days=len(days),
    )


def _render_config(values: dict[str, Any], sources: Mapping[KeyPath, InferredSource]) -> str:
    """Return the YAML text, with comments, and with the features that may leak the label commented out."""
    comments, disabled = dict(COMMENTS), []
    for key, source in sources.items():
        columns, features = source.settings.get("columns", {}), source.settings.get("features", {})
        used_columns = {*chain.from_iterable(map(to_list, columns.values())), *features, *source.suspect_features}
        unused_columns = [name for name in source.columns if name not in used_columns]
        if unused_columns and "published" not in source.settings:
            comments[*key, "columns"] = f"not used: {', '.join(unused_columns)}"
        if source.kind == TABLE and "time" not in columns:
            comments[key] += "; they have no dates, so they are split at random"
        if not source.suspect_features:
            continue
        features_key = (*key, "features")
        values = apply_overrides(values, {".".join(features_key): features | source.suspect_features})
        suspect_keys = [(*features_key, name) for name in source.suspect_features]
        if source.kind in SUSPECT_FEATURE_COMMENTS:
            comments |= dict.fromkeys(suspect_keys, SUSPECT_FEATURE_COMMENTS[source.kind])
        disabled += suspect_keys if features else [features_key]
    return dump_commented_yaml(values, comments, disabled)
