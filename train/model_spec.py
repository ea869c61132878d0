"""The model spec: the plain data that determines a model's layers and inputs, and that is saved with its weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from hopline.config.model import ModelSettings
from hopline.errors import InputError
from hopline.features.sample_spec import SampleSpec
from hopline.fingerprint import Fingerprints
from hopline.schema.relations import Relation
from hopline.schema.tables import ATTRIBUTE_TABLES
from hopline.train.features.encodings import FeatureEncodings, build_fallback_keys

MODEL_FORMAT = 8
USER_RELATIONS_HINT = (
    "relations with users come from 'tickets' or 'links', and need model.graph_attention, or u2i and graph_match"
)
ITEM_CF_HINT = "it needs i2i (or q2q, to rank queries) and samples.habits"

# The number of category slots by source name and then by feature name. A numeric feature has 0 slots.
SlotCounts = dict[str, dict[str, int]]


@dataclass(frozen=True)
class FeatureLocation:
    """The columns that hold one feature in a batch, among either the row features or the node attributes."""

    source: str
    name: str
    is_numeric: bool
    indices: list[int]  # the slots of a categorical feature, or the value and the presence flag of a numeric one

    @property
    def namespace(self) -> str:
        return f"{self.source}.{self.name}"


@dataclass(frozen=True)
class ModelSpec:
    """The definition of a model. The field names are the keys of `blueprint.json`, so they must not change."""

    model: ModelSettings  # with the preset applied, so that a change to a preset does not affect a saved model
    samples: SampleSpec
    max_group: int  # the setting `graph.max_group`
    features: SlotCounts  # the result of `Sources.get_feature_layout`
    last_day: int  # the last validation partition, which is the latest that training or early stopping has read
    max_partners: int | None = None  # the setting `graph.max_partners`
    category_separator: str = "|"  # the separator of the values in a multi-valued cell of a row feature
    window_days: int | None = None  # the window of node popularity, unless a relation of the events sets it
    learnt: Fingerprints = field(default_factory=dict)  # the `samples` fingerprint of each day of the training window
    list_features: list[str] = field(default_factory=list)  # `<source>.<name>` of each feature of the type `categories`
    timezone: str | None = None  # the setting `timezone`, which formats 1 to 5 do not store
    ignores_tie_order: bool = True  # whether scores are independent of the order of history events with equal ages
    vector_sizes: dict[str, int] = field(default_factory=dict)  # by the `<source>.<name>` of each vector attribute
    format: int = MODEL_FORMAT

    @cached_property
    def encodings(self) -> FeatureEncodings:
        return FeatureEncodings(self.model, self.samples)

    @property
    def attributes(self) -> dict[str, int]:
        """The number of numeric features in each attribute source that has features."""
        return {
            source: _count_numeric_features(self.features[source])
            for source in ATTRIBUTE_TABLES
            if source in self.features
        }

    def get_vector_sizes(self, source: str) -> dict[str, int]:
        """Return the size of each vector attribute of `source`, by feature name."""
        prefix = f"{source}."
        return {name.removeprefix(prefix): size for name, size in self.vector_sizes.items() if name.startswith(prefix)}

    @cached_property
    def attribute_fallback_keys(self) -> np.ndarray:
        """The result of `build_fallback_keys` for the category slots of the node attributes."""
        locations = _locate_features({source: self.features[source] for source in self.attributes})
        categories = [location for location in locations if not location.is_numeric]
        return build_fallback_keys([location.namespace for location in categories for _ in location.indices])

    @property
    def embeds_user(self) -> bool:
        return "users" in self.attributes or self.model.user_ids

    @property
    def needs_user(self) -> bool:
        """Whether a request must contain the user's id."""
        has_user_relation = any(relation.src == "user" for relation in self.relations)
        return self.embeds_user or self.samples.settings.habits or has_user_relation or bool(self.model.statistics)

    @property
    def relations(self) -> list[Relation]:
        """The relations that the model reads."""
        return select_model_relations(self.model, self.samples)

    @property
    def history_relations(self) -> list[Relation]:
        return [relation for relation in self.relations if relation in self.samples.history_relations]

    @property
    def serving_sample_spec(self) -> SampleSpec:
        """The sample spec with only the relations and statistics that the model reads, and that it is exported with."""
        sample_spec, model_relations = self.samples, self.relations
        has_social_features = self.model.graph_match and any(
            relation in model_relations for relation in sample_spec.social_relations
        )
        relations = [
            relation
            for relation in sample_spec.relations
            if relation in model_relations or (has_social_features and relation == sample_spec.user_item_relation)
        ]
        statistics = [statistic for statistic in sample_spec.statistics if statistic in self.model.statistics]
        counters = sample_spec.counters if self.model.reads_counters else None
        if counters and not self.model.graph_match:
            counters = replace(counters, embedding_size=0)
        return replace(sample_spec, relations=relations, statistics=statistics, counters=counters)

    def list_feature_locations(self) -> list[FeatureLocation]:
        """Return the locations of the row features, followed by those of the node attributes."""
        row_slot_counts = {name: columns.stop - columns.start for name, columns in self.encodings.key_slices.items()}
        row_slot_counts |= dict.fromkeys(self.encodings.scaled_columns, 0)
        return [
            *_locate_features({self.samples.feature_source: row_slot_counts}),
            *_locate_features({source: self.features[source] for source in self.attributes}),
        ]


def select_model_relations(model: ModelSettings, sample_spec: SampleSpec) -> list[Relation]:
    """Return the relations in `sample_spec` that `model` reads. `model` must have its preset applied.

    Raises:
        InputError: The model needs a relation or a node statistic that is not built, or `model.relations` names a
            relation that the model cannot read.
    """
    for statistic in model.statistics:
        if statistic not in sample_spec.statistics:
            requirement = "graph.pagerank: true" if statistic == "pagerank" else "the relation 'companion'"
            raise InputError(f"model.statistics: {statistic} is not computed; it needs {requirement}")

    built_names = [relation.name for relation in sample_spec.relations]
    readable_relations = _list_readable_relations(model, sample_spec)
    for name in model.relations or ():
        if name not in built_names:
            raise InputError(
                f"model.relations: {name} is not built; the graph has {', '.join(built_names) or 'no relations'}"
            )
        if not any(relation.name == name for relation in readable_relations):
            raise InputError(f"model.relations: no part of this {model.name} reads {name}; {USER_RELATIONS_HINT}")

    if model.uses_graph and not (readable_relations or model.statistics):
        if model.is_item_cf:
            hint = ITEM_CF_HINT
        elif built_names:
            hint = USER_RELATIONS_HINT
        else:
            hint = "see graph.relations"
        raise InputError(f"model.name: {model.name} needs a relation that it can read, and none is built; {hint}")

    selected_names = model.relations or built_names
    return [
        relation
        for relation in sample_spec.relations
        if relation in readable_relations and relation.name in selected_names
    ]


def _list_readable_relations(model: ModelSettings, sample_spec: SampleSpec) -> list[Relation]:
    """Return the relations that at least one encoder of `model` can read. The list may contain duplicates."""
    if model.is_item_cf:
        if not sample_spec.settings.habits:
            return []
        return [relation for relation in sample_spec.candidate_relations if relation.per == "session"]
    relations: list[Relation] = []
    if model.graph_attention:
        relations += [column.relation for column in sample_spec.get_weighted_columns().values()]
    if model.graph_match:
        relations += [*sample_spec.social_relations, *sample_spec.user_candidate_relations]
    if model.graph_match and model.reads_counters and sample_spec.similar_item_relation:
        relations.append(sample_spec.similar_item_relation)
    # Wide&Deep-GR reads only the user relations, unless `model.relations` names additional ones.
    if model.context != "none" or (model.graph_match and (model.name == "graph_context" or model.relations)):
        relations += sample_spec.history_relations
    return relations


def _locate_features(slot_counts: SlotCounts) -> list[FeatureLocation]:
    """Assign column indices to the features of sources that share one category matrix and one numeric matrix.

    The numeric matrix holds all the values, followed by all the presence flags.
    """
    numeric_count = sum(map(_count_numeric_features, slot_counts.values()))
    locations = []
    slot_index = numeric_index = 0
    for source, features in slot_counts.items():
        for name, slot_count in features.items():
            if slot_count:
                indices = list(range(slot_index, slot_index + slot_count))
                slot_index += slot_count
            else:
                indices = [numeric_index, numeric_count + numeric_index]
                numeric_index += 1
            locations.append(FeatureLocation(source, name, is_numeric=slot_count == 0, indices=indices))
    return locations


def _count_numeric_features(slot_count_by_feature: Mapping[str, int]) -> int:
    return list(slot_count_by_feature.values()).count(0)
