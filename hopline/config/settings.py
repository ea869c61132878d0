"""The typed form of hopline.yaml. docs/configuration.md explains each key."""

import re
from datetime import date
from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import available_timezones

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from hopline.config.base import FingerprintedSection, ListSize, Section, validate_names
from hopline.config.crosses import resolve_cross_attributes
from hopline.config.event_types import EventTypeNames, validate_selected_types
from hopline.config.model import ModelSettings
from hopline.config.sources import Sources
from hopline.errors import InputError
from hopline.schema.columns import FIXED_COLUMNS, Statistic, list_derived_columns
from hopline.schema.dates import MAX_DAYS, parse_day
from hopline.schema.keys import NodeType
from hopline.schema.relations import DEFAULT_RELATIONS, RELATIONS, RankBy
from hopline.schema.tables import ATTRIBUTE_TABLE_BY_TYPE, ATTRIBUTE_TABLES, COUNTERS, EVENTS, TICKETS
from hopline.storage.filesystem import get_scheme, is_s3

Scenario = Literal["shop", "travel"]
DayCount = Annotated[int, Field(gt=0, le=MAX_DAYS)]

DEFAULT_TABLE_MODEL = "deepfm"
# A `table` source has dozens of fields, and a head sums the interactions of every pair of them. Its embeddings
# therefore default to a smaller initial scale. It has no counters to rely on, so they learn faster. Its remaining
# defaults follow the heads' papers, which use neither a numeric encoding nor calibration.
TABLE_DEFAULTS: dict[str, dict[str, Any]] = {
    "model": {"name": DEFAULT_TABLE_MODEL, "embedding_deviation": 0.01, "numeric_encoding": "none"},
    "train": {"embedding_learning_rate": 0.03, "id_dropout": 0.0, "calibrate": False},
}
MAX_COUNTED_ATTRIBUTES = 8
UNITY_CATALOG_NAME_PATTERN = r"[^A-Z\s.]+(\.[^A-Z\s.]+){2}"
RELATION_NAME_PATTERN = "[a-z][a-z0-9_]{0,39}"  # A relation's name becomes part of table and column names.


class RelationSettings(FingerprintedSection):
    """Overrides of a relation's default settings."""

    stored_name = "RelationSettings"
    optional_keys = ("event_types",)

    top_n: ListSize | None = None
    window_days: DayCount | None = None
    rank_by: RankBy | None = None
    event_types: EventTypeNames | None = None

    def get_overrides(self) -> dict[str, Any]:
        """Return the `Relation` fields that this section sets."""
        return self.model_dump(include=set(RelationSettings.model_fields), exclude_none=True)


class GraphSettings(RelationSettings):
    """The relations and node statistics that are built for each day."""

    stored_name = "GraphSettings"

    max_group: int = Field(default=50, ge=2, le=1000)
    max_partners: PositiveInt = 100
    pagerank: bool = False
    shared: dict[str, str] = {}  # maps a relation's name to `<source>.<feature>`
    relations: dict[str, RelationSettings] | None = None


class SampleSettings(FingerprintedSection):
    """The candidates, histories and neighbors in each training sample."""

    stored_name = "SampleSettings"
    optional_keys = ("positive_types",)

    candidate: Literal["item", "query"] = "item"
    history: ListSize = 20
    history_days: int = Field(default=30, ge=0, le=MAX_DAYS)
    history_delay: NonNegativeInt = 0
    candidates_per_row: ListSize = 16
    negatives: ListSize = 4
    keep_unclicked: float = Field(default=1.0, gt=0, le=1)
    habits: bool = True
    second_hop: ListSize = 5
    positive_types: EventTypeNames | None = None


class FeatureSettings(Section):
    """The counters, their ranks, and the embeddings of the user-item graph."""

    window_days: int = Field(default=365, ge=0, le=MAX_DAYS)
    request_ranks: bool = True
    attributes: list[str] | None = None  # None selects the first `MAX_COUNTED_ATTRIBUTES` categorical ones
    tickets: bool = True
    embedding_size: int = Field(default=0, ge=0, le=512)


class TrainSettings(Section):
    """The training days, optimizers, vocabulary limits and warm start."""

    days: DayCount = 7
    valid_days: DayCount = 1
    epochs: PositiveInt = 5
    patience: PositiveInt = 2
    validations_per_epoch: int = Field(default=1, gt=0, le=1000)
    batch_size: PositiveInt = 2048
    learning_rate: PositiveFloat = 0.003
    embedding_learning_rate: PositiveFloat = 0.01
    optimizer: Literal["adam", "rmsprop", "adagrad", "momentum", "sgd"] = "adam"
    embedding_optimizer: Literal["row_adagrad", "same"] = "row_adagrad"
    l2: NonNegativeFloat = 0.0
    embedding_l2: NonNegativeFloat = 0.0
    id_dropout: float = Field(default=0.2, ge=0, lt=1)
    listwise_weight: NonNegativeFloat = 0.0
    calibrate: bool = True
    clip_norm: PositiveFloat | None = None
    schedule: Literal["constant", "plateau", "cosine"] = "constant"
    plateau_factor: float = Field(default=0.1, gt=0, lt=1)
    precision: Literal["float32", "bfloat16"] = "float32"
    min_count: PositiveInt = 5
    max_vocabulary: PositiveInt = 10_000_000
    seed: int = Field(default=1, ge=0, lt=2**63)
    reader: Literal["petastorm", "arrow"] | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    warm_start: bool = False
    warm_epochs: PositiveInt = 1
    warm_rate: PositiveFloat = 0.1
    checkpoint_minutes: NonNegativeFloat = 10.0


class PromoteSettings(FingerprintedSection):
    """The thresholds that a challenger must meet to become the champion."""

    stored_name = "PromoteSettings"

    margin: float = Field(default=0.005, ge=0, le=0.5)
    calibration: tuple[NonNegativeFloat, PositiveFloat] = (0.8, 1.25)

    @field_validator("calibration")
    @classmethod
    def _validate_bound_order(cls, bounds: tuple[float, float]) -> tuple[float, float]:
        if bounds[0] >= bounds[1]:
            raise ValueError(f"the lower bound must come first, as in [0.8, 1.25], not {list(bounds)}")
        return bounds


class DailySettings(Section):
    """The thresholds that a day's inputs must meet before `hopline daily` or `hopline promote` publishes them."""

    min_share: float = Field(default=0.2, ge=0, le=1)
    min_coverage: float = Field(default=0.5, ge=0, le=1)
    baseline_from: int | date | None = None

    @field_validator("baseline_from", mode="before")
    @classmethod
    def _parse_day(cls, value: Any) -> int | None:
        try:
            return None if value is None else parse_day(value)
        except InputError as error:
            raise ValueError(str(error)) from None

    def is_baseline_day(self, day: int) -> bool:
        """Return whether the days from `baseline_from` on may be compared with `day`."""
        return not self.baseline_from or day >= parse_day(self.baseline_from)


class CleanSettings(Section):
    """The retention periods of `hopline clean`."""

    keep_days: DayCount = 90
    grace_hours: int = Field(default=168, ge=0, le=168)  # Delta's log tracks a removed file for one week.


class CompareSettings(Section):
    """The models, grid and seeds that `hopline compare` trains."""

    models: dict[str, dict[str, Any] | None] = {}
    grid: dict[str, Any] = {}
    seeds: int = Field(default=3, gt=0, le=100)
    test_days: int | None = Field(default=None, ge=0, le=MAX_DAYS)
    workers: PositiveInt | None = None


class MlflowSettings(Section):
    """The MLflow tracking server, and the names of the registered model and of the experiment."""

    tracking_uri: str = "sqlite:///mlflow.db"
    model: str = Field(default="hopline", pattern=r"^[^/:@]+$")
    experiment: str | None = Field(default=None, min_length=1)  # None selects the name of the model

    @property
    def experiment_name(self) -> str:
        return self.experiment or self.model

    @property
    def is_databricks(self) -> bool:
        return self.tracking_uri.partition("://")[0] == "databricks"

    @model_validator(mode="after")
    def _validate_names(self) -> Self:
        if "'" in self.model and '"' in self.model:  # MLflow's filters cannot escape a quote.
            raise ValueError(f"model cannot contain both single and double quotes, as {self.model} does")
        if self.is_databricks and not re.fullmatch(UNITY_CATALOG_NAME_PATTERN, self.model):
            raise ValueError(f"on Databricks, model must be catalog.schema.name in lower case, not '{self.model}'")
        if self.is_databricks and not self.experiment_name.startswith("/"):
            raise ValueError("on Databricks, experiment must be a workspace path, such as /Shared/hopline")
        return self


class Config(Section):
    """The settings of hopline.yaml."""

    sources: Sources
    lake: str = "lake"
    timezone: str = "UTC"
    demo_logs: str | None = None
    demo_scenario: Scenario = "shop"
    graph: GraphSettings = GraphSettings()
    samples: SampleSettings = SampleSettings()
    features: FeatureSettings = FeatureSettings()
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    compare: CompareSettings = CompareSettings()
    promote: PromoteSettings = PromoteSettings()
    daily: DailySettings = DailySettings()
    clean: CleanSettings = CleanSettings()
    mlflow: MlflowSettings = MlflowSettings()

    @model_validator(mode="before")
    @classmethod
    def _apply_table_defaults(cls, values: Any) -> Any:
        match values:
            case {"sources": {"table": dict()}}:
                for section_name, defaults in TABLE_DEFAULTS.items():
                    section = values.get(section_name) or {}
                    if isinstance(section, dict):
                        values = values | {section_name: defaults | section}
        return values

    @field_validator("lake")
    @classmethod
    def _validate_lake_scheme(cls, lake: str) -> str:
        if (scheme := get_scheme(lake)) and not is_s3(lake):
            raise ValueError(
                f"the scheme '{scheme}:' of {lake} is not supported; give a path on a mounted file system, or a URI "
                "that starts with s3:// or s3a://"
            )
        return lake

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, timezone: str) -> str:
        if timezone != "UTC" and timezone not in available_timezones():
            raise ValueError(f"unknown time zone '{timezone}'; use an IANA name such as Asia/Shanghai")
        return timezone

    @model_validator(mode="after")
    def _validate_relation_names(self) -> Self:
        reserved_names = [
            *RELATIONS,
            *get_args(NodeType),
            *get_args(Statistic),
            EVENTS,
            TICKETS,
            COUNTERS,
            *FIXED_COLUMNS,
        ]
        for setting, names in (("sources.links", [*self.sources.links]), ("graph.shared", [*self.graph.shared])):
            for name in names:
                if not re.fullmatch(RELATION_NAME_PATTERN, name):
                    raise ValueError(f"{setting}: '{name}' must be up to 40 of a-z, 0-9 and _, starting with a letter")
                if name in reserved_names:
                    raise ValueError(f"{setting}: the name '{name}' is taken; choose another")
                reserved_names.append(name)
        custom_names = [*self.sources.links, *self.graph.shared]
        relation_names = [*RELATIONS, *custom_names]
        # The second hop of `i2i` and a link named `next` conflicts with `i2i_next` only if that is built.
        buildable_names = [*DEFAULT_RELATIONS, *custom_names, *(self.graph.relations or ())]
        if conflicts := list_derived_columns(buildable_names) & set(buildable_names):
            raise ValueError(f"the relation '{min(conflicts)}' would share a name with a column of samples; rename it")
        validate_names(self.graph.relations, relation_names, "relation", "graph.relations: ")
        validate_names(self.model.relations, relation_names, "relation", "model.relations: ")
        return self

    @model_validator(mode="after")
    def _validate_event_types(self) -> Self:
        weights = self.sources.events.event_weights if self.sources.events else {}
        if self.samples.positive_types and self.sources.impressions:
            raise ValueError("samples.positive_types cannot go with 'impressions', which have the labels; remove it")
        validate_selected_types("samples.positive_types", self.samples.positive_types, weights)
        validate_selected_types("graph.event_types", self.graph.event_types, weights)
        for name, relation in (self.graph.relations or {}).items():
            setting = f"graph.relations.{name}.event_types"
            if relation.event_types and not (name in RELATIONS and RELATIONS[name].table == EVENTS):
                raise ValueError(f"{setting}: {name} is not built from events; remove the key")
            validate_selected_types(setting, relation.event_types, weights)
        return self

    @model_validator(mode="after")
    def _validate_shared_attributes(self) -> Self:
        categorical_features = []
        for table in ATTRIBUTE_TABLES:
            if source := getattr(self.sources, table):
                categorical_features += [f"{table}.{feature}" for feature in source.get_category_slots()]
        for name, feature in self.graph.shared.items():
            if feature not in categorical_features:
                raise ValueError(
                    f"graph.shared.{name}: '{feature}' must be a category among the features of users, items or "
                    f"queries, written as items.brand; they have {', '.join(categorical_features) or 'none'}"
                )
        return self

    @model_validator(mode="after")
    def _validate_model_inputs(self) -> Self:
        model = self.model.apply_preset()
        feature_source = self.sources.table or self.sources.impressions
        features = feature_source.features if feature_source else {}
        validate_names(model.feature_coding, features, "feature", "model.feature_coding: ")
        resolve_cross_attributes(self.model, self.sources, self.samples.candidate)
        uses_history = model.uses_graph or model.pooling != "attention" or model.co_action or model.cartesian
        if self.sources.table and (uses_history or model.user_ids):
            raise ValueError(
                f"model: this {model.name} reads users, histories or a graph, and a 'table' has none; "
                f"set model.name to a head, such as {DEFAULT_TABLE_MODEL}"
            )
        return self

    def get_counted_attributes(self) -> dict[str, list[int]]:
        """Return the category slots of each attribute of the candidates whose values are counted for a user."""
        source = getattr(self.sources, ATTRIBUTE_TABLE_BY_TYPE[self.samples.candidate])
        slots = source.get_category_indices() if source else {}
        names = list(slots)[:MAX_COUNTED_ATTRIBUTES] if self.features.attributes is None else self.features.attributes
        validate_names(names, slots, f"categorical {self.samples.candidate} attribute", "features.attributes: ")
        return {name: slots[name] for name in names}

    @model_validator(mode="after")
    def _validate_features(self) -> Self:
        self.get_counted_attributes()
        return self

    @model_validator(mode="after")
    def _validate_negative_downsampling(self) -> Self:
        if self.samples.keep_unclicked < 1 and not self.sources.impressions:
            raise ValueError("samples.keep_unclicked needs an 'impressions' source; without one, use samples.negatives")
        return self
