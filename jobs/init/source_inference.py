"""Infer which kind of source a group of files is, and that source's settings."""

from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
from pyspark.sql import SparkSession

from hopline.config.published import PUBLISHED_DATASETS
from hopline.config.source import FileFormat, Source, normalize_column_name
from hopline.config.sources import (
    ClicksSource,
    EventsSource,
    FeatureKind,
    ImpressionsSource,
    LinksSource,
    TabularSource,
    TicketsSource,
)
from hopline.errors import InputError
from hopline.etl.sources.listing import detect_file_format
from hopline.jobs.init.column_inference import (
    ANONYMOUS_USER_PATTERN,
    find_explicit_roles,
    find_matching_pattern,
    infer_feature_kind,
    infer_roles,
    infer_title_column,
    is_quantity,
    is_vector,
)
from hopline.jobs.init.event_types import infer_event_type_settings
from hopline.jobs.init.file_groups import FileGroup, is_data_row
from hopline.jobs.init.list_inference import infer_list_shape
from hopline.jobs.init.row_sample import RowSample
from hopline.schema.event_types import EVENT_TYPE
from hopline.schema.tables import ATTRIBUTE_TABLES, CLICKS, EVENTS, IMPRESSIONS, TABLE, TICKETS, TITLE_TABLES

LINKS = "links"
SOURCE_CLASSES: dict[str, type[Source]] = {
    EVENTS: EventsSource,
    IMPRESSIONS: ImpressionsSource,
    CLICKS: ClicksSource,
    TICKETS: TicketsSource,
    TABLE: TabularSource,
    LINKS: LinksSource,
}
UNCLICKED_PATTERN = r"0([.,]0)?|false|f|no|n"


class UnusableFilesError(InputError):
    """A group of files that is no kind of source. `init` skips it, provided that another group is usable."""


@dataclass
class InferredSource:
    kind: str
    settings: dict[str, Any]
    columns: list[str] = field(default_factory=list)  # of the files, except any that `where` reads
    suspect_features: dict[str, FeatureKind] = field(default_factory=dict)  # those that may leak the label
    roles: dict[str, str] = field(default_factory=dict)  # including those that this kind of source does not have
    format: FileFormat | None = None
    is_shown: bool = False  # whether its rows list items that were displayed

    def use_random_split(self) -> None:
        """Drop the time role of a table whose times are all on one day."""
        name = self.settings["columns"].pop("time")
        self.settings.pop("time_format", None)
        if normalize_column_name(name) == "time":  # unless it is a feature, this name fills the role by default
            self.settings["features"][name] = "category"


def infer_source(spark: SparkSession, group: FileGroup, user_settings: Source, kind: str | None) -> InferredSource:
    """Return the source for `group`, of the given `kind` or else of the one that its columns suggest.

    `user_settings` has what the user has set about how to read the files.
    """
    settings = {"path": group.path_setting} | user_settings.model_dump(
        exclude={"path", "columns", "time_format"}, exclude_unset=True
    )
    if group.format not in ("delta", detect_file_format(group.files[0])):
        settings["format"] = group.format
    header = list(group.header)
    if any("\ufffd" in name or "\0" in name for name in header):
        raise UnusableFilesError(
            f"it is not {user_settings.encoding} text; say what it is, as with --set encoding=utf-16"
        )
    if is_data_row(header):
        if len(header) != len(PUBLISHED_DATASETS["criteo"]["header"]):
            raise UnusableFilesError(
                "it has no header row; name its columns, as with --set 'header=[time, user, item]'"
            )
        return InferredSource(TABLE, settings | {"published": "criteo"})

    read_settings = {"path": group.path_setting, "format": group.format, "header": header or None}
    sample = RowSample(spark, user_settings.model_copy(update=read_settings))
    if sample.rows.empty:
        raise UnusableFilesError("it has no rows")
    explicit_roles = find_explicit_roles(sample.rows, user_settings.columns)
    scalar_roles = infer_roles(sample.rows, user_settings.columns)
    shape = infer_list_shape(sample.rows, sample.parse_lists(), scalar_roles, explicit_roles.get("item"))
    roles = scalar_roles | shape.roles | explicit_roles
    if "clicked_items" in roles:
        roles.pop("label", None)
    if shape.separator:
        settings.setdefault("list_separator", shape.separator)
    if "dst" in roles and "src" not in roles and "user" in roles:
        roles["src"] = roles["user"]
    kind = kind or _infer_log_kind(roles)
    if kind and (time_column := sample.infer_time_column(shape.rows, roles.get("time"))):
        roles["time"], time_format = time_column
        if time_format:
            settings["time_format"] = time_format
    if "time" not in roles and kind != LINKS:
        kind = TABLE if "label" in roles else None
    if not kind:
        return _infer_attribute_source(sample.rows, scalar_roles, settings)
    source = _infer_log_source(kind, sample.rows if kind == TABLE else shape.rows, roles, settings)
    columns = source.settings["columns"]
    anonymous_names = [name for name in shape.rows if find_matching_pattern(name, [ANONYMOUS_USER_PATTERN]) is not None]
    if (
        "user" in columns
        and columns["user"] not in anonymous_names
        and anonymous_names
        and "user" not in explicit_roles
    ):
        columns["user"] = [columns["user"], *anonymous_names]
    columns |= {
        role: names for role, names in user_settings.columns.items() if role in columns and isinstance(names, list)
    }
    return replace(source, roles=roles, format=group.format, is_shown=shape.is_shown)


def _infer_log_kind(roles: dict[str, str]) -> str | None:
    """Return the kind of source that rows with these roles are, assuming that they have a time."""
    has_node = "item" in roles or "query" in roles
    if roles.keys() >= {"order", "buyer", "passenger"}:
        return TICKETS
    if "label" in roles or "clicked_items" in roles:
        return IMPRESSIONS if has_node and "user" in roles else TABLE if "label" in roles else None
    if has_node and ("user" in roles or "session" in roles or roles.keys() >= {"item", "query"}):
        return EVENTS
    if has_node and "request" in roles:
        return CLICKS
    return LINKS if roles.keys() >= {"src", "dst"} else None


def _infer_log_source(kind: str, rows: pd.DataFrame, roles: dict[str, str], settings: dict[str, Any]) -> InferredSource:
    # A column that is named after a role fills that role by default.
    available_roles = {normalize_column_name(name): name for name in rows if name.lower() != "event_id"} | roles
    columns = {role: available_roles[role] for role in SOURCE_CLASSES[kind].roles if role in available_roles}
    source = InferredSource(kind, settings | {"columns": columns}, list(rows))
    if kind == EVENTS:
        source.settings |= infer_event_type_settings(rows, columns, roles.get(EVENT_TYPE))
    unmapped = rows.drop(columns=[*columns.values(), *filter(None, [roles.get("click_time")])])
    quantity = next((name for name in unmapped if normalize_column_name(name) in ("quantity", "qty")), None)
    if kind == EVENTS and quantity and pd.to_numeric(rows[quantity], "coerce").min() <= 0:
        source.settings["where"] = f"{quantity if quantity.isidentifier() else f'`{quantity}`'} > 0"
        source.columns.remove(quantity)
    elif (
        kind == EVENTS
        and "." in columns.get("item", "")
        and rows[[*_list_node_columns(columns)]].isna().all(axis=1).any()
    ):
        # A tracking log also has events that concern no item, such as page views.
        source.settings["where"] = " OR ".join(f"`{name}` IS NOT NULL" for name in _list_node_columns(columns))
    elif kind == IMPRESSIONS:
        source.suspect_features = _infer_features(unmapped)
    elif kind == TABLE and list(rows) == PUBLISHED_DATASETS["avazu"]["header"]:
        source.settings["published"] = "avazu"
    elif kind == TABLE:
        unclicked = unmapped[rows[columns["label"]].str.fullmatch(UNCLICKED_PATTERN, case=False, na=False)]
        # A column that varies only among the clicked rows is a consequence of the click.
        leaking = [name for name in unmapped if unclicked[name].nunique(False) == 1 < unmapped[name].nunique(False)]
        source.settings["features"] = _infer_features(unmapped.drop(columns=leaking))
        source.suspect_features = _infer_features(unmapped[leaking])
    return source


def _list_node_columns(columns: dict[str, str]) -> list[str]:
    return [columns[role] for role in ("item", "query") if role in columns]


def _infer_attribute_source(rows: pd.DataFrame, roles: dict[str, str], settings: dict[str, Any]) -> InferredSource:
    time_name = next((name for name in rows if normalize_column_name(name) == "time"), None)
    for name in rows:
        for kind, role in ATTRIBUTE_TABLES.items():
            if roles.get(role) == name and rows[name].dropna().is_unique:
                columns: dict[str, str] = {role: name, "time": time_name} if time_name else {role: name}
                features = _infer_features(rows.drop(columns=list(columns.values())))
                features |= {feature: "vector" for feature in features if is_vector(rows[feature])}
                # A category that differs in every row, such as a title, only identifies its node.
                features = {
                    feature: feature_kind
                    for feature, feature_kind in features.items()
                    if not (feature_kind == "category" and rows[feature].is_unique)
                }
                if kind in TITLE_TABLES and (title := infer_title_column(rows.drop(columns=name))):
                    columns["title"] = title
                if features or "title" in columns:
                    # An undated quantity, such as a click count, may summarize the days that it would predict.
                    quantities = [feature for feature in features if not time_name and is_quantity(rows[feature])]
                    suspects = {feature: features.pop(feature) for feature in quantities}
                    source_settings = settings | {"columns": columns, "features": features}
                    return InferredSource(kind, source_settings, list(rows), suspects)
    raise UnusableFilesError(f"it is neither a log nor a node's attributes, with the columns {', '.join(rows)[:300]}")


def _infer_features(rows: pd.DataFrame) -> dict[str, FeatureKind]:
    return {name: infer_feature_kind(column) for name, column in rows.items() if column.notna().any()}
