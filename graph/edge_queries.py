"""The DuckDB queries that turn a day's rows into weighted pairs of nodes.

The SQL text, including its whitespace and aliases, is hashed into the fingerprints of the edge tables. Any change to
it makes every user's edges stale, and with them all the tables that depend on them. The names in it are:

- `source`: the input rows, from `hopline.graph.cooccurrence`.
- `meeting`: the id of a row's co-occurrence group, which is a session, an order or a shared attribute value.
- `members`: the distinct nodes of each group. `one` and `other` are the two sides of its self-join.
- `step`: the rank of a timestamp among the distinct timestamps of its session.
- `type_weight`: the weight of an event's type in one relation. A member has the greatest among its events.
- `<role>_tie`: a hash that orders nodes with equal timestamps.

The pairs are stored with three more such names, which `hopline.graph.edge_chunks` defines: `place` (a hash bucket),
`bundle` (a serialized chunk) and `seen` (an edge's last day).
"""

from collections.abc import Sequence
from dataclasses import replace

from hopline.schema.keys import NodeType
from hopline.schema.relations import Relation
from hopline.schema.tables import EVENTS

LARGE_ORDERS = "large order"  # the stored `relation` of the orders that have more than `max_group` passengers

SELF_LOOPS_SQL = "SELECT date, {src} AS src, {src} AS dst, {weight} AS weight FROM source WHERE {src} IS NOT NULL"
PAIR_PER_ROW_SQL = "SELECT date, {src} AS src, {dst} AS dst, weight FROM {source} WHERE {has_endpoints} AND weight > 0"
# This replaces `source` for a relation with `type_weights`.
TYPED_SOURCE_SQL = """(
    SELECT * REPLACE (weight * type_weight AS weight)
    FROM (SELECT *, ({type_weights}::DOUBLE[])[event_type + 1] AS type_weight FROM source) WHERE type_weight > 0
)"""
PAIR_TYPE_WEIGHT_SQL = "least(one.type_weight, other.type_weight)"
PAIR_PER_GROUP_SQL = (
    "SELECT date, {src} AS src, {dst} AS dst, 1 AS weight FROM source WHERE {has_endpoints} GROUP BY meeting, 1, 2, 3"
)
MEMBER_PAIRS_SQL = """
    WITH members AS MATERIALIZED ({members})
    SELECT one.date, one.id AS src, other.id AS dst, 1 AS weight
    FROM members one JOIN members other USING (meeting) WHERE one.id <> other.id
"""
TYPED_MEMBER_PAIRS_SQL = MEMBER_PAIRS_SQL.replace("1 AS weight", f"{PAIR_TYPE_WEIGHT_SQL} AS weight")
# A session is truncated to its `max_group` most recent nodes.
LATEST_MEMBERS_SQL = """
    SELECT date, meeting, {src} AS id{type_weight} FROM {source} WHERE meeting IS NOT NULL AND {src} IS NOT NULL
    GROUP BY date, meeting, {src}, {src}_tie
    QUALIFY row_number() OVER (PARTITION BY meeting ORDER BY max(time) DESC, {src}_tie) <= {max_group}
"""
MAX_STEP_DISTANCE = 3
HALF_WEIGHT_MICROS = 10 * 60 * 1_000_000  # the time between two nodes at which their transition has the weight 0.5
# Only the closest occurrence of a pair in a session counts. Its weight is rounded up to thousandths, which compress
# well and stay above zero.
TRANSITION_PAIRS_SQL = f"""
    WITH members AS MATERIALIZED ({{members}})
    SELECT one.date, one.id AS src, other.id AS dst,
        ceil({1000 * HALF_WEIGHT_MICROS} / ({HALF_WEIGHT_MICROS} + min(abs(other.time - one.time)))) / 1000 AS weight
    FROM members one JOIN members other USING (meeting)
    WHERE one.id <> other.id AND other.step - one.step BETWEEN 1 AND {MAX_STEP_DISTANCE} GROUP BY meeting, 1, 2, 3
"""
# With event types, the occurrence with the greatest weight counts.
TYPED_TRANSITION_PAIRS_SQL = f"""
    WITH members AS MATERIALIZED ({{members}})
    SELECT one.date, one.id AS src, other.id AS dst, max(
        {PAIR_TYPE_WEIGHT_SQL} * ceil({1000 * HALF_WEIGHT_MICROS} / ({HALF_WEIGHT_MICROS} + abs(other.time - one.time)))
    ) / 1000 AS weight
    FROM members one JOIN members other USING (meeting)
    WHERE one.id <> other.id AND other.step - one.step BETWEEN 1 AND {MAX_STEP_DISTANCE} GROUP BY meeting, 1, 2, 3
"""
# A session is truncated to its `max_group` most recent distinct pairs of a timestamp and a node.
LATEST_STEPS_SQL = """
    SELECT date, meeting, time, {src} AS id{type_weight}, \
{sign}dense_rank() OVER (PARTITION BY meeting ORDER BY time DESC) AS step
    FROM {source} WHERE meeting IS NOT NULL AND {src} IS NOT NULL GROUP BY date, meeting, time, {src}, {src}_tie
    QUALIFY row_number() OVER (PARTITION BY meeting ORDER BY time DESC, {src}_tie) <= {max_group}
"""
# These clauses select the groups with more than `max_group` nodes. Filtering on the row count first avoids the
# slower count(DISTINCT) for nearly every group.
OVERSIZED_SQL = """
    FROM source WHERE meeting IN (SELECT meeting FROM source GROUP BY meeting HAVING count(*) > {max_group})
    GROUP BY ALL HAVING count(DISTINCT {src}) > {max_group}
"""
# A group other than a session is dropped entirely if it has more than `max_group` nodes.
SMALL_GROUP_MEMBERS_SQL = f"""
    SELECT DISTINCT date, meeting, {{src}} AS id FROM source ANTI JOIN (SELECT meeting {OVERSIZED_SQL}) USING (meeting)
"""
LARGE_ORDERS_SQL = f'SELECT date, "order" AS src, "order" AS dst, count(DISTINCT {{src}}) AS weight {OVERSIZED_SQL}'


def add_reverse_relations(relations: Sequence[Relation]) -> list[Relation]:
    """Return `relations` and each missing reverse relation, which gets the settings of its forward relation.

    Transitions that are ranked by count get no reverse, because nothing reads it.
    """
    names = {relation.name for relation in relations}
    reverse_relations = [
        _reverse_relation(relation)
        for relation in relations
        if relation.reverse not in names and (relation.per, relation.rank_by) != ("next", "count")
    ]
    return [*relations, *reverse_relations]


def build_pair_queries(
    relations: Sequence[Relation], node_types: dict[str, NodeType], table: str, max_group: int
) -> dict[str, str]:
    """Return the SQL for all the edges that are stored from the source `table`, keyed by their `relation` value.

    `node_types` maps each role to its node type. The nodes of each type are stored as self-loops, under the name of
    the type. `max_group` limits the number of nodes in a co-occurrence group.
    """
    queries: dict[str, str] = {}
    self_loop_weight = 1 if table == EVENTS else 0  # Only events count toward a node's popularity.
    for node_type in node_types.values():
        queries[node_type] = " UNION ALL ".join(
            SELF_LOOPS_SQL.format(src=role, weight=self_loop_weight)
            for role, role_type in node_types.items()
            if role_type == node_type
        )
    for relation in add_reverse_relations(relations):  # Cosine ranking reads the edges of the reverse relation.
        src, dst = relation.roles
        member_pairs_sql, transition_pairs_sql = MEMBER_PAIRS_SQL, TRANSITION_PAIRS_SQL
        arguments = {"src": src, "dst": dst, "max_group": max_group, "source": "source", "type_weight": ""}
        if relation.type_weights:
            member_pairs_sql, transition_pairs_sql = TYPED_MEMBER_PAIRS_SQL, TYPED_TRANSITION_PAIRS_SQL
            arguments["source"] = TYPED_SOURCE_SQL.format(type_weights=list(relation.type_weights))
            arguments["type_weight"] = ", max(type_weight) AS type_weight"
        if src != dst:
            has_endpoints = f"{src} <> {dst}" if relation.src == relation.dst else f"{src} NOTNULL AND {dst} NOTNULL"
            template = PAIR_PER_ROW_SQL if relation.per == "row" else PAIR_PER_GROUP_SQL
            queries[relation.name] = template.format(has_endpoints=has_endpoints, **arguments)
        elif relation.per in ("next", "previous"):
            members = LATEST_STEPS_SQL.format(sign="-" if relation.per == "next" else "", **arguments)
            queries[relation.name] = transition_pairs_sql.format(members=members)
        else:
            template = LATEST_MEMBERS_SQL if relation.per == "session" else SMALL_GROUP_MEMBERS_SQL
            queries[relation.name] = member_pairs_sql.format(members=template.format(**arguments))
            if relation.per == "order":
                queries[LARGE_ORDERS] = LARGE_ORDERS_SQL.format(src=src, max_group=max_group)
    return queries


def split_self_join(pairs_sql: str) -> tuple[str, str] | None:
    """Return the template of a query from `build_pair_queries` and the SQL of its `members`, if it is a self-join."""
    for template in (MEMBER_PAIRS_SQL, TRANSITION_PAIRS_SQL, TYPED_MEMBER_PAIRS_SQL, TYPED_TRANSITION_PAIRS_SQL):
        prefix, _, suffix = template.partition("{members}")
        if pairs_sql.startswith(prefix) and pairs_sql.endswith(suffix):
            return template, pairs_sql.removeprefix(prefix).removesuffix(suffix)
    return None


def _reverse_relation(relation: Relation) -> Relation:
    return replace(
        relation,
        name=relation.reverse,
        reverse=relation.name,
        src=relation.dst,
        dst=relation.src,
        roles=relation.roles[::-1],
        per="previous" if relation.per == "next" else relation.per,
    )
