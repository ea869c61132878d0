"""Select the relations that a configuration builds, from the built-in ones, its links and its shared attributes."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from hopline.config.settings import Config
from hopline.errors import InputError
from hopline.schema.dates import MAX_DAYS
from hopline.schema.event_types import EventTypes
from hopline.schema.relations import DEFAULT_RELATIONS, RELATIONS, Relation
from hopline.schema.tables import ATTRIBUTE_TABLES, EVENTS, TICKETS, get_links_table


def resolve_relations(config: Config, event_roles: Collection[str]) -> list[Relation]:
    """Return the relations to build, with their settings applied. `event_roles` are the roles that the events have.

    Without `graph.relations`, this selects every default or custom relation whose inputs exist, except that relations
    with users are selected only if there are tickets or a custom relation has users.
    """
    graph = config.graph
    custom_relations = list(_iter_custom_relations(config))
    includes_users = bool(config.sources.tickets) or any(relation.has_users for relation in custom_relations)
    built_in_relations = DEFAULT_RELATIONS if graph.relations is None else RELATIONS
    selected_relations = []
    for relation in (*built_in_relations.values(), *custom_relations):
        missing_input = _describe_missing_input(relation, config, event_roles)
        if graph.relations is None:
            if not missing_input and (includes_users or not relation.has_users):
                selected_relations.append(replace(relation, **graph.get_overrides()))
        elif relation.name in graph.relations:
            if missing_input:
                raise InputError(f"graph.relations.{relation.name} needs {missing_input}, or remove the relation")
            overrides = graph.relations[relation.name].get_overrides()
            if relation.per == "user":  # The common settings suit short lists of sessions, and this has one ranking.
                window_days = min(overrides.get("window_days", MAX_DAYS), config.features.window_days)
                overrides |= {"window_days": window_days, "rank_by": relation.rank_by}
            else:
                overrides = graph.get_overrides() | overrides
            selected_relations.append(replace(relation, **overrides))
    event_types = config.sources.event_types
    return _apply_event_types(selected_relations, event_types) if event_types else selected_relations


def _apply_event_types(relations: Sequence[Relation], event_types: EventTypes) -> list[Relation]:
    """Set the `type_weights` of each relation of the events.

    Cosine ranking reads the edges of the reverse relation, so a relation gets a private one if their weights differ.
    """
    weights = {
        relation.name: event_types.get_weights_by_code(relation.event_types)
        for relation in relations
        if relation.table == EVENTS
    }
    typed_relations = []
    for relation in relations:
        if type_weights := weights.get(relation.name):
            shares_reverse = weights.get(relation.reverse, type_weights) == type_weights
            reverse = relation.reverse if shares_reverse else f"{relation.name} reversed"
            typed_relations.append(replace(relation, type_weights=type_weights, reverse=reverse))
        else:
            typed_relations.append(replace(relation, event_types=None))
    return typed_relations


def _iter_custom_relations(config: Config) -> Iterator[Relation]:
    """Yield the relations that `sources.links` and `graph.shared` define."""
    for name, links in config.sources.links.items():
        yield Relation(
            name,
            links.src_type,
            links.dst_type,
            reverse=name if links.symmetric else f"{name} reversed",
            roles=("src", "dst"),
            table=get_links_table(name),
            top_n=20,
            window_days=MAX_DAYS,
        )
    for name, qualified_feature in config.graph.shared.items():
        table, _, feature = qualified_feature.partition(".")
        node_type = ATTRIBUTE_TABLES[table]
        yield Relation(
            name, node_type, node_type, reverse=name, roles=("id", "id"), per="value", table=table, attribute=feature
        )


def _describe_missing_input(relation: Relation, config: Config, event_roles: Collection[str]) -> str | None:
    """Return the source or role that `relation` is missing, with the remedy, or None if it can be built."""
    if relation.table == TICKETS and not config.sources.tickets:
        return "a 'tickets' source; add one"
    if relation.table != EVENTS:
        return None
    required_roles = list(relation.roles)
    if relation.per == "user":
        if config.samples.candidate != relation.src or not config.features.window_days:
            return f"samples.candidate: {relation.src} and a features.window_days above 0; set those"
        required_roles.append("user")
    if relation.per in ("session", "next") and "session" not in event_roles:
        required_roles.append("user")  # Without a session column, a user's events on one day form a session.
    for role in required_roles:
        if role not in event_roles:
            return f"events with the role '{role}', but no source has it; map its column under the source's 'columns'"
    return None
