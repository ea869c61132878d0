"""The inputs of a model: for training, or for a registered model under the settings that it was trained with."""

from typing import Any

from hopline.config.loader import override_settings
from hopline.config.settings import Config, FeatureSettings, GraphSettings, RelationSettings, SampleSettings
from hopline.errors import InputError
from hopline.features.counter_spec import CounterSpec
from hopline.jobs.pipeline.build import build_samples
from hopline.jobs.pipeline.context import PipelineContext, fork_context
from hopline.schema.event_types import EVENT_TYPE, EventTypes
from hopline.schema.splits import Partition
from hopline.schema.tables import SAMPLES
from hopline.storage.snapshot import Snapshot
from hopline.train.model_spec import ModelSpec
from hopline.train.training_spec import DataSplit, TrainingSpec


def prepare_training_data(context: PipelineContext, split: DataSplit, with_serving_features: bool) -> TrainingSpec:
    """Build the tables that `split` reads, and optionally the features for its serving day."""
    serving_days = [split.serving_day] if with_serving_features and context.plan.has_graph else []
    build_samples(context, list_training_partitions(context, split), serving_days)
    return create_training_spec(context, split)


def list_training_partitions(context: PipelineContext, split: DataSplit) -> list[Partition]:
    return context.plan.list_training_partitions(split, context.lake.get_snapshot(SAMPLES).files_by_day)


def create_training_spec(context: PipelineContext, split: DataSplit) -> TrainingSpec:
    """Pin the current version of each table. The partitions that `split` reads must be up to date."""
    sample_spec = context.plan.build_sample_spec(context.config.samples)
    return TrainingSpec(context.config, sample_spec, get_model_snapshots(context), split, context.plan.undated_links)


def get_model_snapshots(context: PipelineContext) -> dict[str, Snapshot]:
    return {table: context.lake.get_snapshot(table) for table in context.plan.model_tables}


def create_model_context(
    context: PipelineContext, model_spec: ModelSpec, version: int, sample_settings: SampleSettings | None = None
) -> PipelineContext:
    """Return a context with the settings that a registered model was trained with, whatever the configuration says.

    `sample_settings` overrides the model's own. `version` is named in errors.
    """
    trained = model_spec.samples
    try:
        model_config = _derive_model_config(context.config, model_spec, sample_settings or trained.settings)
        model_context = fork_context(context, model_config)
        current = model_context.plan.build_sample_spec(model_config.samples)
        if (trained.sampled_negatives, trained.context) != (current.sampled_negatives, current.context):
            raise InputError("its requests came from other sources")
        if trained.counters and trained.counters.has_tickets and not model_config.sources.tickets:
            raise InputError("it reads counters from sources.tickets")
        tables = {relation.name: relation.table for relation in current.relations}
        for relation in trained.relations:
            if tables.get(relation.name, relation.table) != relation.table:
                raise InputError(f"its relation {relation.name} came from another source")
    except InputError as error:
        raise InputError(f"version {version} does not fit today's sources: {error}") from None
    return model_context


def _derive_model_config(config: Config, model_spec: ModelSpec, sample_settings: SampleSettings) -> Config:
    if model_spec.samples.is_table != bool(config.sources.table):
        raise InputError("only one of the model and the configuration uses sources.table")
    settings = {"model": model_spec.model.model_dump()} | _derive_feature_settings(config, model_spec)
    if not model_spec.samples.is_table:
        settings |= {"samples": sample_settings.model_dump(), "graph": _derive_graph_settings(config.graph, model_spec)}
        settings["features"] = _derive_counter_settings(model_spec.samples.counters)
        settings |= _derive_event_type_settings(config, model_spec.samples.event_types)
    return override_settings(config, settings, "its settings")


def _derive_event_type_settings(config: Config, event_types: EventTypes | None) -> dict[str, Any]:
    source = config.sources.events
    if event_types == config.sources.event_types:
        return {}
    if not (source and source.event_weights):
        raise InputError("it reads event types; set sources.events.event_weights and columns.event_type")
    if event_types:
        return {"sources.events.event_weights": event_types.weights_by_name}
    columns = {role: column for role, column in source.columns.items() if role != EVENT_TYPE}
    return {"sources.events.event_weights": {}, "sources.events.columns": columns}


def _derive_counter_settings(spec: CounterSpec | None) -> dict[str, Any]:
    if not spec:
        return FeatureSettings(window_days=0).model_dump()
    return {
        "window_days": spec.window_days,
        "request_ranks": spec.has_ranks,
        "attributes": list(spec.attribute_slots),
        "tickets": spec.has_tickets,
        "embedding_size": spec.embedding_size,
    }


def _derive_graph_settings(configured: GraphSettings, model_spec: ModelSpec) -> dict[str, Any]:
    relations = model_spec.samples.relations
    return {
        "relations": {
            relation.name: {key: getattr(relation, key) for key in RelationSettings.model_fields}
            for relation in relations
        },
        "shared": {
            relation.name: f"{relation.table}.{relation.attribute}" for relation in relations if relation.attribute
        },
        "max_group": model_spec.max_group,
        "max_partners": model_spec.max_partners or configured.max_partners,
        "window_days": model_spec.window_days or configured.window_days,
        "pagerank": configured.pagerank or "pagerank" in model_spec.model.statistics,
    }


def _derive_feature_settings(config: Config, model_spec: ModelSpec) -> dict[str, Any]:
    """Return overrides for each source whose configured features differ from the model's, if only in their order."""
    settings: dict[str, Any] = {}
    for source, slot_counts in model_spec.features.items():
        if not getattr(config.sources, source):
            raise InputError(f"it reads features from sources.{source}")
        vector_kinds = dict.fromkeys(model_spec.get_vector_sizes(source), "vector")
        has_vectors = vector_kinds.keys() <= set(getattr(config.sources, source).list_vector_features())
        layout = config.sources.get_feature_layout().get(source, {})
        if list(slot_counts.items()) != list(layout.items()) or not has_vectors:
            kinds = {name: {0: "number", 1: "category"}.get(count, "categories") for name, count in slot_counts.items()}
            settings[f"sources.{source}.features"] = kinds | vector_kinds
            settings[f"sources.{source}.max_categories"] = max([1, *slot_counts.values()])
    return settings
