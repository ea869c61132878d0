"""Decide which groups of files become sources, and how their logs complement each other."""

import re
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

from hopline.config.source import to_list
from hopline.config.sources import Sources
from hopline.errors import InputError
from hopline.jobs.init.file_groups import FileGroup
from hopline.jobs.init.source_inference import LINKS, InferredSource, UnusableFilesError
from hopline.jobs.init.yaml_writer import KeyPath
from hopline.schema.tables import ATTRIBUTE_TABLES, CLICKS, EVENTS, IMPRESSIONS, TABLE

TABLE_KEY = ("sources", TABLE)
SHOWN_FILE_PATTERN = "impression|shown|displayed|exposure|served"
UNLABELED_REASON = (
    "it has shown items, but no label and no file of clicks; name the column that says what was clicked, as with "
    "--set columns.label=NAME"
)

SourceInferrer = Callable[[FileGroup, str | None], InferredSource]  # It takes the kind, if that is known.


def select_sources(
    groups: Sequence[FileGroup], infer_source: SourceInferrer, skipped: dict[str, str]
) -> dict[KeyPath, InferredSource]:
    """Return the sources by their keys in the configuration, and add the reason for each other group to `skipped`."""
    candidates = []
    for group in groups:
        try:
            candidates.append((group, infer_source(group, None)))
        except UnusableFilesError as error:
            skipped[group.path] = str(error)
    shown_group, click_group = _pair_clicks(candidates)
    sources: dict[KeyPath, InferredSource] = {}
    for group, source in candidates:
        kind = IMPRESSIONS if group is shown_group else CLICKS if group is click_group else source.kind
        key = ("sources", LINKS, _choose_links_name(group)) if kind == LINKS else ("sources", kind)
        if _has_unlabeled_impressions(group, source) and group is not shown_group:
            skipped[group.path] = UNLABELED_REASON
        elif kind == CLICKS and group is not click_group:
            skipped[group.path] = "it has requests but no user, and no file has impressions for it to label"
        elif key in sources:
            skipped[group.path] = f"it has other columns than the larger {kind} source"
        elif sources and (kind == TABLE or TABLE_KEY in sources):
            skipped[group.path] = "a 'table' source cannot be combined with another source"
        else:
            sources[key] = source if kind == source.kind else infer_source(group, kind)
    if all(source.kind in ATTRIBUTE_TABLES for source in sources.values()):
        reasons = "".join(f"\n  {path}: {reason}" for path, reason in list(skipped.items())[:10])
        raise InputError(
            "no file has labeled rows, or a time with a user and an item or a query; if one has, name its columns, "
            f"as with --set columns.user=NAME{reasons}"
        )
    kinds = list(Sources.model_fields)
    return dict(sorted(sources.items(), key=lambda item: kinds.index(item[1].kind)))


def add_clicks_to_history(events: InferredSource, impressions: InferredSource) -> None:
    """Continue the history in `events` with the clicked items of `impressions`, if one source can read both."""
    history, requests = events.settings, impressions.settings
    columns = requests["columns"] | {"item": requests["columns"].get("clicked_items")}
    read_settings = [{**settings, "path": None, "columns": None} for settings in (history, requests)]
    if not columns["item"] or read_settings[0] != read_settings[1] or events.format != impressions.format:
        return
    history["path"] = [path for paths in (history["path"], requests["path"]) for path in to_list(paths)]
    for role, name in history["columns"].items():
        if columns.get(role, name) != name:
            history["columns"][role] = [*to_list(name), *to_list(columns[role])]


def _pair_clicks(candidates: Sequence[tuple[FileGroup, InferredSource]]) -> tuple[FileGroup | None, FileGroup | None]:
    """Return a group of impressions that have no label, and the group of their clicks."""
    if any(source.kind == IMPRESSIONS for _, source in candidates):
        return None, None
    logs = [(group, source) for group, source in candidates if source.kind in (EVENTS, CLICKS)]
    for index, (group, source) in enumerate(logs):
        is_shown = _has_unlabeled_impressions(group, source)
        for other_index, (other_group, other) in enumerate(logs):
            has_clicks = "click" in _get_file_name(other_group)
            shares_requests = "request" in source.roles and "request" in other.roles
            is_pair = (
                (has_clicks or shares_requests)
                if is_shown
                else (has_clicks and shares_requests and index < other_index)
            )
            if is_pair and "user" in source.roles and not _has_unlabeled_impressions(other_group, other):
                return group, other_group
    return None, None


def _has_unlabeled_impressions(group: FileGroup, source: InferredSource) -> bool:
    is_shown = source.is_shown or bool(re.search(SHOWN_FILE_PATTERN, _get_file_name(group)))
    return is_shown and source.kind == EVENTS and "click" not in _get_file_name(group)


def _get_file_name(group: FileGroup) -> str:
    """Return the name of the group's files, or of their directory if they are named like `day=1/part-0.csv`."""
    names = (name.lower() for name in reversed(PurePosixPath(group.files[0]).parts))
    return next((name for name in names if not re.match(r"\d|(part|data|day)\W*\d|\w+=", name)), "")


def _choose_links_name(group: FileGroup) -> str:
    words = re.findall("[a-z]+", PurePosixPath(group.files[0]).name.partition(".")[0].lower())
    return "_".join([*words, "links"])[-40:].lstrip("_")
