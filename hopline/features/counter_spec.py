"""The names of the counters, and the columns of a row that are derived from them. docs/counters.md defines each."""

from dataclasses import dataclass, field, fields
from enum import IntEnum

from hopline.fingerprint import serialize_record
from hopline.schema import columns

EVENT_COUNTERS = ("events_1d", "events_7d", "events_28d", "events_90d", "events_all")
RECENCY_COUNTERS = ("days_since_first", "days_since_last")
SHARE_WINDOWS = ("28d", "90d", "all")
PARTNER_COUNTERS = ("partners_7d", "partners_all", "repeat_rate")
TICKET_COUNTERS = ("orders_28d", "orders_all", "trips_all", "tickets_for_others_all", "days_since_ticket")
NODE_IMPRESSION_COUNTERS = (
    *(f"{name}_{window}" for name in ("impressions", "click_lift") for window in ("1h", "6h", "1d", "7d", "all")),
    *("clicks_1d", "clicks_all"),
)
CONTEXT_COUNTERS = ("events_7d", "events_all", "partners_all", "impressions_all", "click_lift_all", "trend_7d")
RANKED_COUNTERS = (
    *("impressions_1h", "click_lift_6h", "click_lift_1d", "click_lift_all"),
    *("clicks_1d", "events_all", "days_since_first"),
)
WEIGHTED_COUNTERS = ("weighted_events_7d", "weighted_events_28d", "weighted_events_all")
TYPE_COUNTERS = ("events_1d", "events_7d", "events_all", "days_since_last", "type_share_all")  # for each event type
TYPE_SEPARATOR = ":"  # in a name such as `events_7d:purchase`
# The widths per candidate of the columns that `hopline.features.counter_features` computes.
DERIVED_PAIR_FEATURE_COUNT = 2 * len(SHARE_WINDOWS) + 4
REQUEST_FEATURE_COUNT = 2
FEATURES_PER_ATTRIBUTE = 3
COSINE_FEATURE_COUNT = 15
SIMILAR_ITEM_FEATURE_COUNT = 8


class Subject(IntEnum):
    """What a row of counters describes. The values are stored in the column `kind`."""

    NODE = 0  # an item or a query
    USER = 1
    CONTEXT_PAIR = 2  # a query and an item
    USER_PAIR = 3  # a user and a node of the candidates' type


@dataclass(frozen=True)
class CounterSpec:
    """Everything that determines the counters of a row. A model stores these fields in `blueprint.json`."""

    window_days: int
    has_users: bool = True  # the setting `samples.habits`
    has_impressions: bool = False
    has_context: bool = False
    has_tickets: bool = False
    has_ranks: bool = False
    embedding_size: int = 0
    # The indices, among the candidate's categories, of each attribute whose values are counted for the user.
    attribute_slots: dict[str, list[int]] = field(default_factory=dict)
    event_types: tuple[str, ...] = ()  # `EventTypes.names`

    def serialize(self) -> str:
        values = {member.name: getattr(self, member.name) for member in fields(self)}
        if not self.event_types:
            del values["event_types"]
        return serialize_record("CounterSpec", values)

    def list_counters(self, subject: Subject) -> list[str]:
        """Return the names of the `values` that are stored for `subject`. A subject that is not used has none."""
        names: list[str] = []
        if subject == Subject.NODE:
            names += ["events_6h", *EVENT_COUNTERS, *RECENCY_COUNTERS, *PARTNER_COUNTERS, "trend_1d", "trend_7d"]
            names += [f"event_share_{window}" for window in SHARE_WINDOWS]
            names += NODE_IMPRESSION_COUNTERS if self.has_impressions else ()
        elif subject == Subject.CONTEXT_PAIR and self.has_context:
            names += ["events_all", "impressions_all", "click_lift_7d", "click_lift_all"]
        elif subject == Subject.USER and self.has_users:
            names += [*EVENT_COUNTERS, *RECENCY_COUNTERS, *PARTNER_COUNTERS, "active_days"]
            names += ("impressions_1d", "impressions_all", "click_lift_all") if self.has_impressions else ()
            names += TICKET_COUNTERS if self.has_tickets else ()
        elif subject == Subject.USER_PAIR and self.has_users:
            names += [*EVENT_COUNTERS, *RECENCY_COUNTERS, "active_days"]
        if names and self.event_types:
            is_context_pair = subject == Subject.CONTEXT_PAIR  # These are numerous, and have no exact times.
            names += () if is_context_pair else WEIGHTED_COUNTERS
            counters = ("events_all",) if is_context_pair else TYPE_COUNTERS
            names += [f"{counter}{TYPE_SEPARATOR}{name}" for name in self.event_types for counter in counters]
        return names

    def find_counters(self, subject: Subject, names: tuple[str, ...]) -> list[int]:
        """Return the index of each of `names` in the `values` of `subject`."""
        return list(map(self.list_counters(subject).index, names))

    def get_gathered_columns(self) -> dict[str, tuple[str, Subject, tuple[str, ...]]]:
        """Return the columns that are gathered by key and not stored: each one's key column, subject and counters."""
        gathered = {columns.CANDIDATE_COUNTERS: ("candidate", Subject.NODE, tuple(self.list_counters(Subject.NODE)))}
        if self.has_users:
            gathered[columns.USER_COUNTERS] = ("user_key", Subject.USER, tuple(self.list_counters(Subject.USER)))
        if self.has_context:
            gathered[columns.CONTEXT_COUNTERS] = ("context", Subject.NODE, CONTEXT_COUNTERS)
        return gathered

    def get_stored_columns(self, number_count: int) -> dict[str, int]:
        """Return the width per candidate of each stored column, given the number of numeric row features."""
        pair_counter_count = len(self.list_counters(Subject.USER_PAIR))
        rank_count = len(RANKED_COUNTERS) + self.has_context + number_count
        widths = {
            columns.USER_PAIR_COUNTERS: self.has_users * (pair_counter_count + DERIVED_PAIR_FEATURE_COUNT),
            columns.CONTEXT_PAIR_COUNTERS: len(self.list_counters(Subject.CONTEXT_PAIR)),
            columns.ATTRIBUTE_COUNTERS: FEATURES_PER_ATTRIBUTE * len(self.attribute_slots),
            columns.REQUEST_RANKS: self.has_ranks * (rank_count + REQUEST_FEATURE_COUNT),
            columns.EMBEDDING_COSINES: bool(self.embedding_size) * COSINE_FEATURE_COUNT,
        }
        return {name: width for name, width in widths.items() if width}
