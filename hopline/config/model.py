"""The `model` section: a preset, and the options of its encoders and head. docs/models.md explains each key."""

import re
from typing import Any, Literal, NamedTuple, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from hopline.config.base import ListSize, Section, validate_names
from hopline.schema.columns import Statistic

Activation = Literal["relu", "prelu", "gelu", "tanh", "sigmoid"]
WideTerms = Literal["none", "fields", "crosses"]


class HeadEntry(NamedTuple):
    path: str  # `module:Class`, relative to hopline.train.heads
    wide: WideTerms = "none"  # the linear terms in the model's original paper


HEADS = {
    "mlp": HeadEntry("mlp:Mlp"),
    "lr": HeadEntry("lr:Lr", "fields"),
    "fm": HeadEntry("fm:Fm", "fields"),
    "ffm": HeadEntry("ffm:Ffm", "fields"),
    "wide_deep": HeadEntry("mlp:Mlp", "crosses"),
    "deepfm": HeadEntry("deepfm:DeepFm", "fields"),
    "dcn": HeadEntry("dcn:Dcn"),
    "dcnv2": HeadEntry("dcn:DcnV2"),
    "xdeepfm": HeadEntry("xdeepfm:XDeepFm", "fields"),
    "fibinet": HeadEntry("fibinet:FiBiNet", "fields"),
    "afn": HeadEntry("afn:Afn"),
    "autoint": HeadEntry("autoint:AutoInt"),
    "pnn": HeadEntry("pnn:Pnn"),
    "nfm": HeadEntry("nfm:Nfm", "fields"),
    "afm": HeadEntry("afm:Afm", "fields"),
    "fnn": HeadEntry("fnn:Fnn"),
    "deep_crossing": HeadEntry("deep_crossing:DeepCrossing"),
    "fi_gnn": HeadEntry("fi_gnn:FiGnn"),
    "final_mlp": HeadEntry("final_mlp:FinalMlp"),
    "gbdt_lr": HeadEntry("gbdt_lr:GbdtLr"),
    "lightgbm": HeadEntry("trees_only:TreesOnly"),
    "ff_gnn": HeadEntry("ff_gnn:FfGnn"),
    "lcffm": HeadEntry("lcffm:Lcffm", "fields"),
}
CUSTOM_HEAD_PATTERN = r"(?!\d)\w+(\.(?!\d)\w+)*:(?!\d)\w+"

BASE_PRESET = {
    "head": "mlp",
    "pooling": "attention",
    "co_action": False,
    "cartesian": False,
    "graph_attention": False,
    "trees": False,
}
PRESETS: dict[str, dict[str, Any]] = {
    "base": BASE_PRESET,
    "graph_context": BASE_PRESET | {"trees": True},
    "din": BASE_PRESET | {"pooling": "din"},
    "dien": BASE_PRESET | {"pooling": "dien"},
    "cartesian": BASE_PRESET | {"cartesian": True},
    "can": BASE_PRESET | {"co_action": True},
    "wide_deep_gr": BASE_PRESET | {"wide": "crosses", "graph_attention": True},
    "item_cf": BASE_PRESET | {"head": "lr", "wide": "none"},
    **{name: BASE_PRESET | {"head": name} for name in HEADS},
}
GRAPH_PRESETS = ("graph_context", "wide_deep_gr")
NO_GRAPH_OPTIONS = {
    "graph_match": False,
    "graph_attention": False,
    "statistics": [],
    "relations": None,
    "context": "none",
}
CONTEXT_OPTIONS = ("aggregator", "fusion", "time", "width", "depth")
NUMERIC_ENCODING_OPTIONS = ("numeric_bins", "numeric_outputs")


class FeatureEncoding(Section):
    """How a row feature is scaled, bucketed, hashed and pooled before it enters the model."""

    scale: Literal["log", "minmax", "buckets"] = "log"
    buckets: int = Field(default=32, ge=2, le=1000)
    hash: int | None = Field(default=None, gt=0, lt=1 << 31)
    min_count: PositiveInt | None = None
    pool: Literal["sum", "mean"] = "sum"


class BoostingSettings(Section):
    """The LightGBM trees of `model.trees` and of the head `lightgbm`."""

    rounds: int = Field(default=500, gt=0, le=100_000)
    early_stopping_rounds: PositiveInt = 30
    leaves: int = Field(default=31, ge=2, le=4096)
    learning_rate: float = Field(default=0.08, gt=0, le=1)
    min_leaf_rows: int = Field(default=500, gt=0, lt=1 << 31)
    feature_fraction: float = Field(default=0.3, gt=0, le=1)
    l2: NonNegativeFloat = 10.0
    max_rows: int = Field(default=2_000_000, ge=10_000)
    max_categories: NonNegativeInt = 250


class ModelSettings(Section):
    """The model: a preset, and the options of its encoders and head."""

    name: str = Field(default="graph_context", json_schema_extra={"enum": list(PRESETS)})
    dim: PositiveInt = 16
    hidden: list[PositiveInt] = [256, 128]
    dropout: float = Field(default=0.0, ge=0, lt=1)
    activation: Activation = "relu"
    batch_norm: bool = False
    embedding_deviation: PositiveFloat = 0.05
    products: bool = True
    user_ids: bool = False
    counters: bool = True
    options: dict[str, Any] = {}  # validated by the head's `Options` class
    coding: FeatureEncoding = FeatureEncoding()
    feature_coding: dict[str, dict[str, Any]] = {}  # overrides of `coding`, by feature name
    numeric_encoding: Literal["piecewise_linear", "none"] = "piecewise_linear"
    numeric_bins: int = Field(default=16, ge=2, le=256)
    numeric_outputs: int = Field(default=1, ge=1, le=16)
    boosting: BoostingSettings = BoostingSettings()

    # For these options, None selects the preset's value.
    head: str | None = None
    wide: WideTerms | None = None
    pooling: Literal["attention", "multi_head", "din", "dien"] | None = None
    co_action: bool | None = None
    cartesian: bool | None = None
    trees: bool | None = None

    attention_heads: PositiveInt = 2
    cross_attributes: list[str] | None = None  # names such as `items.brand`; see `resolve_cross_attributes`
    auxiliary_loss: NonNegativeFloat = 1.0
    co_action_sizes: list[ListSize] = Field(default=[16, 8, 4], min_length=2)
    co_action_orders: int = Field(default=3, ge=1, le=10)
    co_action_form: Literal["shared", "summed", "separate"] = "shared"
    cartesian_buckets: int = Field(default=1 << 20, gt=0, lt=1 << 31)

    # These options apply only to `GRAPH_PRESETS`.
    graph_match: bool = True
    graph_attention: bool | None = None
    statistics: list[Statistic] = []
    relations: list[str] | None = Field(default=None, min_length=1)

    # These options apply only to the `graph_context` preset.
    context: Literal["sequence", "feature", "none"] = "sequence"
    aggregator: Literal["mean", "none", "attention", "hgcn", "hierarchical"] = "mean"
    fusion: Literal["concat", "neighbors", "all"] = "concat"
    time: bool = True
    width: ListSize | None = None
    depth: int = Field(default=1, ge=1, le=2)

    @field_validator("name")
    @classmethod
    def _validate_preset(cls, name: str) -> str:
        validate_names([name], PRESETS, "preset")
        return name

    @field_validator("head")
    @classmethod
    def _validate_head(cls, head: str | None) -> str | None:
        if head is not None and not re.fullmatch(CUSTOM_HEAD_PATTERN, head):
            hint = "write a custom head as package.module:Class; " if "." in head else ""
            validate_names([head], HEADS, "head", hint)
        return head

    @field_validator("feature_coding")
    @classmethod
    def _validate_feature_encodings(cls, encodings: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        return {
            feature: FeatureEncoding.model_validate(overrides).model_dump(exclude_unset=True)
            for feature, overrides in encodings.items()
        }

    @field_validator("relations", "statistics", "cross_attributes", mode="before")
    @classmethod
    def _wrap_single_name(cls, names: Any) -> Any:
        return [names] if isinstance(names, str) else names

    @model_validator(mode="after")
    def _validate_fusion(self) -> Self:
        if self.fusion == "neighbors" and self.context == "feature":
            raise ValueError(
                "fusion: neighbors needs context: sequence, because context: feature produces no neighbor sequence"
            )
        return self

    @property
    def is_item_cf(self) -> bool:
        return self.name == "item_cf"

    @property
    def reads_counters(self) -> bool:
        return self.counters and not self.is_item_cf

    @property
    def has_network(self) -> bool:
        """Whether the model has weights that gradient descent trains. The preset must have been applied."""
        return self.head != "lightgbm"

    @property
    def uses_graph(self) -> bool:
        model = self.apply_preset()
        return bool(
            model.graph_match
            or model.graph_attention
            or model.statistics
            or model.context != "none"
            or model.is_item_cf
        )

    def get_feature_encoding(self, feature: str) -> FeatureEncoding:
        return self.coding.model_copy(update=self.feature_coding.get(feature))

    def apply_preset(self) -> Self:
        """Return a copy with the preset's values filled in, and the options that it ignores disabled or reset."""
        values = dict(type(self)(name=self.name) if self.is_item_cf else self)  # `item_cf` ignores every option.
        values |= {key: preset_value for key, preset_value in PRESETS[self.name].items() if values[key] is None}
        if values["wide"] is None:
            values["wide"] = HEADS[values["head"]].wide if values["head"] in HEADS else "none"
        if self.name != "graph_context":
            values["context"] = "none"
        uses_neighbors = values["graph_match"] or values["graph_attention"] or values["context"] != "none"
        if self.name not in GRAPH_PRESETS or not (uses_neighbors or self.statistics):
            values |= NO_GRAPH_OPTIONS
        if values["head"] == "lightgbm":
            values["trees"] = True
        if values["head"] in ("lightgbm", "gbdt_lr") or self.is_item_cf:
            values["numeric_encoding"] = "none"
        ignored_options = [
            *(CONTEXT_OPTIONS if values["context"] == "none" else ()),
            *(NUMERIC_ENCODING_OPTIONS if values["numeric_encoding"] == "none" else ()),
            *(() if values["trees"] else ("boosting",)),
        ]
        values |= {key: type(self).model_fields[key].default for key in ignored_options}
        return self.model_copy(update=values)
