"""The `sources` section. docs/data.md explains each key."""

from itertools import count, islice
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, model_validator

from hopline.config.base import FingerprintedSection, ListSize
from hopline.config.event_types import EventWeights
from hopline.config.published import PUBLISHED_DATASETS
from hopline.config.source import Source, normalize_column_name
from hopline.schema.dates import SECONDS_PER_DAY
from hopline.schema.event_types import EVENT_TYPE, EventTypes
from hopline.schema.keys import NodeType
from hopline.schema.splits import SplitName

FeatureKind = Literal["category", "number", "categories", "vector"]


class FeatureSource(Source):
    """A source whose rows can have categorical and numeric features."""

    outcome_roles: ClassVar[tuple[str, ...]] = ()  # the roles that reveal whether a row was clicked

    features: dict[str, FeatureKind] = {}
    category_separator: str = Field(default="|", min_length=1)
    max_categories: ListSize = 8

    @model_validator(mode="after")
    def _reject_label_leakage(self) -> Self:
        outcome_columns = {
            normalize_column_name(name) for role in self.outcome_roles for name in self.list_columns(role)
        }
        for name in self.features:
            if normalize_column_name(name) in outcome_columns:
                raise ValueError(
                    f"'{name}' cannot be a feature, because it reveals the label; remove it from 'features'"
                )
        return self

    @model_validator(mode="after")
    def _reject_row_vectors(self) -> Self:
        if self.outcome_roles and (names := self.list_vector_features()):  # Only rows with labels have such roles.
            raise ValueError(
                f"features: '{names[0]}' is a vector, which only 'items', 'queries' and 'users' can have; "
                "move it to one of those sources"
            )
        return self

    def get_category_slots(self) -> dict[str, int]:
        """Return the number of keys that each categorical feature occupies, in packing order."""
        slot_counts = {"category": 1, "categories": self.max_categories}
        return {name: slot_counts[kind] for name, kind in self.features.items() if kind in slot_counts}

    def get_category_indices(self) -> dict[str, list[int]]:
        """Return the indices of each categorical feature's keys in the `categories` column."""
        indices = count()
        return {name: list(islice(indices, slot_count)) for name, slot_count in self.get_category_slots().items()}

    def list_numeric_features(self) -> list[str]:
        return [name for name, kind in self.features.items() if kind == "number"]

    def list_vector_features(self) -> list[str]:
        return [name for name, kind in self.features.items() if kind == "vector"]


class EventsSource(Source):
    """A log of user interactions, such as searches and clicks."""

    stored_name = "Events"
    roles = ("time", "user", "query", "item", "session", "weight", "event_id", EVENT_TYPE)
    required_roles = ("time",)
    optional_keys = (*Source.optional_keys, "event_weights")

    event_weights: EventWeights = {}

    @model_validator(mode="before")
    @classmethod
    def _map_event_type_column(cls, values: Any) -> Any:
        """Name the role's default column, so that `columns` alone determines how the rows are parsed."""
        has_weights = isinstance(values, dict) and values.get("event_weights")
        if has_weights and isinstance(columns := values.get("columns", {}), dict):
            return values | {"columns": columns | {EVENT_TYPE: columns.get(EVENT_TYPE, EVENT_TYPE)}}
        return values

    @model_validator(mode="after")
    def _require_event_weights(self) -> Self:
        if EVENT_TYPE in self.columns and not self.event_weights:
            raise ValueError(
                f"columns.event_type needs the types in '{self.columns[EVENT_TYPE]}' with their weights; "
                "add a key such as event_weights: {view: 1, purchase: 5}"
            )
        return self

    @property
    def active_roles(self) -> tuple[str, ...]:
        """Unlike the other roles, `event_type` is not filled by a column merely because it has that name."""
        return tuple(role for role in self.roles if role != EVENT_TYPE or role in self.columns)


class ImpressionsSource(FeatureSource):
    """A log of the candidates that were displayed to users, with their labels."""

    stored_name = "Impressions"
    roles = ("time", "user", "label", "query", "item", "request", "click_time", "clicked_items", "event_id")
    required_roles = ("time", "user")
    outcome_roles = ("label", "click_time", "clicked_items")

    @model_validator(mode="after")
    def _validate_label_roles(self) -> Self:
        if self.columns.keys() >= {"label", "clicked_items"}:
            raise ValueError("columns: 'label' and 'clicked_items' both say what was clicked; remove one")
        return self


class ClicksSource(Source):
    """A log of clicks, which label the impressions."""

    stored_name = "Clicks"
    roles = ("time", "user", "request", "query", "item", "event_id")
    required_roles = ("time",)

    attribution_seconds: int = Field(default=1800, gt=0, le=30 * SECONDS_PER_DAY)


class TabularSource(FeatureSource):
    """A table with one row per impression, which has all its features and no graph."""

    stored_name = "Table"
    roles = ("label", "time", "id", "split")
    required_roles = ()
    outcome_roles = ("label",)

    published: Literal["criteo", "avazu"] | None = None
    split: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat] = (8, 1, 1)
    split_seed: int = Field(default=1, ge=0, lt=2**63)
    split_files: dict[SplitName, str] = {}

    @model_validator(mode="before")
    @classmethod
    def _apply_published_defaults(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        defaults = PUBLISHED_DATASETS.get(str(values.get("published")))
        if not defaults:
            return values
        columns = values.get("columns", {})
        if isinstance(columns, dict):
            columns = defaults["columns"] | columns
        return defaults | values | {"columns": columns}

    @model_validator(mode="after")
    def _validate_features_and_split(self) -> Self:
        if not self.features:
            raise ValueError("name the 'features', such as {city: category, price: number}")
        if not any(self.split):
            raise ValueError("split: the proportions of training, validation and test rows cannot all be 0")
        return self

    def list_headers(self) -> list[list[str]]:
        """Also allow the header of a published data set's test file, which has no label column."""
        headers = super().list_headers()
        if self.published:
            headers.append([name for name in self.header or () if name != self.get_column("label")])
        return headers


class TicketsSource(Source):
    """A log of ticket orders, with one row per passenger."""

    stored_name = "Tickets"
    required_roles = ("time", "order", "buyer", "passenger")
    roles = (*required_roles, "event_id")


class LinksSource(Source):
    """An edge list that defines a relation directly."""

    stored_name = "Links"
    roles = ("src", "dst", "weight", "time")
    required_roles = ("src", "dst")

    src_type: NodeType = "user"
    dst_type: NodeType = "user"
    symmetric: bool = False

    @model_validator(mode="after")
    def _validate_symmetry(self) -> Self:
        if self.symmetric and self.src_type != self.dst_type:
            raise ValueError(
                "symmetric links need one type of node at both ends, "
                f"but src_type is '{self.src_type}' and dst_type is '{self.dst_type}'"
            )
        return self


class UsersSource(FeatureSource):
    """The attributes of users."""

    stored_name = "Users"
    roles = ("user", "time")
    required_roles = ("user",)


class ItemsSource(FeatureSource):
    """The attributes of items."""

    stored_name = "Items"
    roles = ("item", "time", "title")
    required_roles = ("item",)


class QueriesSource(FeatureSource):
    """The attributes of queries."""

    stored_name = "Queries"
    roles = ("query", "time", "title")
    required_roles = ("query",)


class Sources(FingerprintedSection):
    """The input data sets."""

    stored_name = "Sources"
    optional_keys = ("clicks",)

    events: EventsSource | None = None
    impressions: ImpressionsSource | None = None
    clicks: ClicksSource | None = None
    tickets: TicketsSource | None = None
    links: dict[str, LinksSource] = {}
    users: UsersSource | None = None
    items: ItemsSource | None = None
    queries: QueriesSource | None = None
    table: TabularSource | None = None

    @model_validator(mode="after")
    def _validate_source_combination(self) -> Self:
        if not (self.events or self.impressions or self.tickets or self.links or self.table):
            raise ValueError("give at least one of 'events', 'impressions', 'tickets' and 'links', or else a 'table'")
        if self.clicks and not self.impressions:
            raise ValueError("'clicks' label 'impressions', which is missing; without it, give the clicks as 'events'")
        if (
            self.clicks
            and self.impressions
            and (roles := self.impressions.columns.keys() & ImpressionsSource.outcome_roles)
        ):
            raise ValueError(f"'clicks' and impressions.columns.{min(roles)} both say what was clicked; remove one")
        if self.table:
            for name, source in self:
                if source and source is not self.table:
                    raise ValueError(f"a 'table' must be the only source, so it cannot go with '{name}'; remove one")
        return self

    @property
    def event_types(self) -> EventTypes | None:
        return EventTypes.from_weights(self.events.event_weights) if self.events and self.events.event_weights else None

    @property
    def paths(self) -> list[str]:
        sources = [*dict(self).values(), *self.links.values()]
        return [path for source in sources if isinstance(source, Source) for path in source.paths]

    def get_feature_layout(self) -> dict[str, dict[str, int]]:
        """Return the slot count of each feature in packing order, by source name.

        A numeric feature has 0 slots. Vectors are omitted, because the data determines their sizes.
        """
        return {
            name: source.get_category_slots() | dict.fromkeys(source.list_numeric_features(), 0)
            for name, source in self
            if isinstance(source, FeatureSource) and source.features
        }
