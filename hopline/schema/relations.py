"""Relations (edge types): the rows that each is built from, and its settings."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from hopline.fingerprint import serialize_record
from hopline.schema.keys import NodeType
from hopline.schema.tables import EVENTS, TICKETS

RankBy = Literal["count", "cosine", "shrunk_cosine"]


@dataclass(frozen=True)
class Relation:
    """One type of directed, weighted edge. The field names are stored in a model's `blueprint.json`."""

    name: str
    src: NodeType
    dst: NodeType
    reverse: str  # the name of the relation that has the same edges in the opposite direction
    # These are the columns of the two endpoints. If they are the same, edges join the rows within each group.
    roles: tuple[str, str]
    # A pair counts once per session, order or attribute value. With "row", each row adds its weight. With "next", a
    # pair counts once per session in which `dst` follows `src`, and "previous" is the reverse of that. With "user", a
    # pair counts once per user in the window, and the lists come from the aggregates and not from stored edges.
    per: Literal["row", "session", "order", "value", "next", "previous", "user"] = "row"
    table: str = EVENTS
    attribute: str | None = None  # for per="value", the feature whose value the endpoints share
    top_n: int = 5
    window_days: int = 7
    rank_by: RankBy = "count"
    event_types: tuple[str, ...] | None = None  # the only types of events that count, if the relation is limited
    type_weights: tuple[float, ...] = ()  # by the code of the event type, with 0 for a type that does not count

    @property
    def has_users(self) -> bool:
        return "user" in (self.src, self.dst)

    def serialize(self) -> str:
        fields = {
            "name": self.name,
            "src": self.src,
            "dst": self.dst,
            "reverse": self.reverse,
            "roles": self.roles,
            "per": self.per,
            "table": self.table,
            "attribute": self.attribute,
            "top_n": self.top_n,
            "window_days": self.window_days,
            "rank_by": self.rank_by,
        }
        type_fields = {"event_types": self.event_types, "type_weights": self.type_weights}
        return serialize_record("Relation", fields | {name: value for name, value in type_fields.items() if value})


_make_click_relation = partial(Relation, top_n=20, window_days=30)
_make_travel_relation = partial(Relation, src="user", dst="user", per="order", table=TICKETS, top_n=20, window_days=365)

# These are built without `graph.relations`, if their inputs exist. Adding one would make existing lakes stale.
DEFAULT_RELATIONS = {
    relation.name: relation
    for relation in (
        Relation("q2q", "query", "query", reverse="q2q", roles=("query", "query"), per="session"),
        Relation("q2i", "query", "item", reverse="i2q", roles=("query", "item")),
        Relation("i2i", "item", "item", reverse="i2i", roles=("item", "item"), per="session"),
        Relation("i2q", "item", "query", reverse="q2i", roles=("item", "query")),
        _make_travel_relation("companion", reverse="companion", roles=("passenger", "passenger")),
        _make_travel_relation("bought_for", reverse="bought_by", roles=("buyer", "passenger")),
        _make_travel_relation("bought_by", reverse="bought_for", roles=("passenger", "buyer")),
        _make_click_relation("u2i", "user", "item", reverse="i2u", roles=("user", "item")),
        _make_click_relation("i2u", "item", "user", reverse="u2i", roles=("item", "user")),
    )
}
# The others are built only if `graph.relations` names them.
RELATIONS = DEFAULT_RELATIONS | {
    relation.name: relation
    for relation in (
        Relation("q2q_next", "query", "query", reverse="q2q_next reversed", roles=("query", "query"), per="next"),
        Relation("i2i_next", "item", "item", reverse="i2i_next reversed", roles=("item", "item"), per="next"),
        Relation(
            "i2i_user",
            "item",
            "item",
            "i2i_user",
            ("item", "item"),
            "user",
            top_n=100,
            window_days=365,
            rank_by="cosine",
        ),
    )
}
COMPANION = "companion"
USER_ITEMS = "u2i"
