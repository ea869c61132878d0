"""The column names of the `samples` table."""

from collections.abc import Sequence
from typing import Literal, get_args

from hopline.schema.keys import HISTORY_TYPES, NodeType
from hopline.schema.tables import HABITS

Statistic = Literal["degree", "group_size", "pagerank"]  # the columns of `nodes` that a model can use as inputs
# These columns are not stored. They are gathered from the table `counters` when a row is read.
CANDIDATE_COUNTERS = "candidate_counters"
USER_COUNTERS = "user_counters"
CONTEXT_COUNTERS = "context_counters"
GATHERED_COLUMNS = (CANDIDATE_COUNTERS, USER_COUNTERS, CONTEXT_COUNTERS)
# These are stored, and describe each candidate.
USER_PAIR_COUNTERS = "user_pair_counters"
CONTEXT_PAIR_COUNTERS = "context_pair_counters"
ATTRIBUTE_COUNTERS = "attribute_counters"
REQUEST_RANKS = "request_ranks"
EMBEDDING_COSINES = "embedding_cosines"
SIMILAR_ITEM_MATCHES = "i2i_user_matches"
FIXED_COLUMNS = (  # the columns whose names do not depend on the configuration
    "date",
    "request",
    "user",
    "user_key",
    "time",
    "context",
    "candidate",
    "label",
    "popularity",
    HABITS,
    "categories",
    "numbers",
    *GATHERED_COLUMNS,
    USER_PAIR_COUNTERS,
    CONTEXT_PAIR_COUNTERS,
    ATTRIBUTE_COUNTERS,
    REQUEST_RANKS,
    EMBEDDING_COSINES,
    SIMILAR_ITEM_MATCHES,
)
UNLABELED = -1  # marks a missing label, because `samples.label` cannot hold nulls


def get_sequence_column(node_type: NodeType) -> str:
    return f"{node_type}_seq"


def get_age_column(node_type: NodeType) -> str:
    return f"{node_type}_age"


def get_event_type_column(node_type: NodeType) -> str:
    return f"{node_type}_event_type"


def get_candidate_column(relation: str) -> str:
    """Return the column of each candidate's neighbors in `relation`."""
    return f"candidate_{relation}"


def get_second_hop_column(first_relation: str, second_relation: str) -> str:
    """Return the column of the nodes reached from the history through `first_relation`, then `second_relation`."""
    return f"{first_relation}_{second_relation}"


def get_weight_column(neighbor_column: str) -> str:
    """Return the column of the edge weights that belong to `neighbor_column`."""
    return f"{neighbor_column}_weight"


def get_social_column(relation: str) -> str:
    """Return the column of features about the user's neighbors in `relation` who interacted with each candidate."""
    return f"social_{relation}"


def get_statistic_column(subject: str, statistic: str) -> str:
    """Return the column of a node statistic. `subject` is "user" or "candidate"."""
    return f"{subject}_{statistic}"


def get_in_edge_affinity_column(relation: str) -> str:
    """Return the column of features about edges of `relation` from the user's past nodes to each candidate."""
    return f"{HABITS}_in_{relation}"


def get_out_edge_affinity_column(relation: str) -> str:
    """Return the column of features about edges of `relation` from each candidate to the user's past nodes."""
    return f"{HABITS}_out_{relation}"


def list_derived_columns(relations: Sequence[str]) -> set[str]:
    """Return every column that `samples` can have with `relations`, except `FIXED_COLUMNS` and the relation names."""
    columns = set()
    for node_type in HISTORY_TYPES:
        columns |= {get_sequence_column(node_type), get_age_column(node_type), get_event_type_column(node_type)}
    for statistic in get_args(Statistic):
        columns |= {get_statistic_column("candidate", statistic), get_statistic_column("user", statistic)}
    for relation in relations:
        columns |= {
            get_candidate_column(relation),
            get_weight_column(relation),
            get_weight_column(get_candidate_column(relation)),
            get_social_column(relation),
            get_in_edge_affinity_column(relation),
            get_out_edge_affinity_column(relation),
        }
        columns |= {get_second_hop_column(relation, second_relation) for second_relation in relations}
    return columns
