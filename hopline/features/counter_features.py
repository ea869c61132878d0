"""Look up one day's counters and embeddings by key, to add their features to candidates.

The ETL, training and the served model all use this code.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hopline.arrays import Columns
from hopline.features.attributes import NodeAttributes
from hopline.features.counter_spec import RANKED_COUNTERS, CounterSpec, Subject
from hopline.features.embedding_match import ReferenceNodes, compute_embedding_features
from hopline.features.graph_features import GraphFeatureLookup
from hopline.features.ranks import rank_within_requests
from hopline.features.sample_spec import SampleSpec
from hopline.features.user_profiles import UserProfiles
from hopline.lookup import Lookup
from hopline.schema import columns
from hopline.schema.keys import PADDING, combine_keys
from hopline.schema.tables import EMBEDDINGS

LookupTables = Mapping[str, Mapping[str, Lookup]]  # by table name and then by column
REFERENCE_TABLE = "reference"  # the embeddings that have a `reference_count`


def get_table_name(subject: Subject) -> str:
    """Return the name of a lookup table, which a model stores as a directory name."""
    return subject.name.lower()


def gather_node_counters(spec: CounterSpec, tables: LookupTables, rows: Columns, names: Collection[str]) -> Columns:
    """Return those of the gathered columns that are in `names`, each with one row for each of `rows`."""
    gathered = {}
    for name, (key_column, subject, counters) in spec.get_gathered_columns().items():
        if name in names:
            values = tables[get_table_name(subject)]["values"][rows[key_column]]
            if len(counters) < values.shape[-1]:
                values = values[..., spec.find_counters(subject, counters)]
            gathered[name] = values.reshape(len(values), -1)
    return gathered


@dataclass(frozen=True)
class CounterFeatureLookup:
    """The counters of `day`, with the graph and the candidates' attributes that they are matched through."""

    spec: SampleSpec
    day: int
    tables: LookupTables  # from `CounterFiles`
    user_pairs: Columns  # `key`, `partner` and `values`, sorted by the first two; empty without `samples.habits`
    graph: GraphFeatureLookup
    attributes: NodeAttributes | None

    def compute_candidate_features(
        self, requests: Columns, request_indices: np.ndarray, candidates: np.ndarray, numbers: np.ndarray | None
    ) -> Columns:
        """Return the counter columns that `samples` stores, each with one row per candidate.

        Args:
            requests: The `user_key` and the `context` of each request, if the spec reads them.
            request_indices: The index of each candidate's request.
            candidates: The keys of all the candidates of those requests, without padding.
            numbers: The (candidates, features) numeric row features, if there are any.
        """
        counters = self.spec.counters
        assert counters
        features: Columns = {}
        if counters.has_users:
            features |= self._compute_user_features(counters, requests["user_key"][request_indices], candidates)
        if counters.has_context:
            pair_keys = combine_keys(requests["context"][request_indices], candidates)
            features[columns.CONTEXT_PAIR_COUNTERS] = self._get_counters(Subject.CONTEXT_PAIR)[pair_keys]
        if counters.has_ranks:
            ranked = self._get_counters(Subject.NODE)[candidates][
                :, counters.find_counters(Subject.NODE, RANKED_COUNTERS)
            ]
            is_new = ranked[:, RANKED_COUNTERS.index("days_since_first")] == 0
            blocks = [ranked]
            if counters.has_context:
                lift_index = counters.find_counters(Subject.CONTEXT_PAIR, ("click_lift_all",))
                blocks.append(features[columns.CONTEXT_PAIR_COUNTERS][:, lift_index])
            ranks = rank_within_requests(np.hstack(blocks if numbers is None else [*blocks, numbers]), request_indices)
            sizes = np.bincount(request_indices)[request_indices]
            new_shares = np.bincount(request_indices, is_new)[request_indices] / sizes
            features[columns.REQUEST_RANKS] = np.hstack([ranks, sizes[:, None], new_shares[:, None]], dtype=np.float32)
        return features

    def gather_node_counters(self, rows: Columns) -> Columns:
        assert self.spec.counters
        return gather_node_counters(self.spec.counters, self.tables, rows, columns.GATHERED_COLUMNS)

    def compute_row_features(self, rows: Columns) -> Columns:
        """Return the stored and the gathered counter columns of `rows`, each of which is one whole request."""
        mask = rows["candidate"] != PADDING
        numbers = rows["numbers"].reshape(*mask.shape, -1)[mask] if self.spec.numbers else None
        features = self.gather_node_counters(rows)
        candidate_features = self.compute_candidate_features(rows, mask.nonzero()[0], rows["candidate"][mask], numbers)
        for name, values in candidate_features.items():
            padded = np.zeros((*mask.shape, values.shape[1]), np.float32)
            padded[mask] = values
            features[name] = padded.reshape(len(mask), -1)
        return features

    def _compute_user_features(self, counters: CounterSpec, user_keys: np.ndarray, candidates: np.ndarray) -> Columns:
        profiles = UserProfiles(counters, self.user_pairs, user_keys, candidates)
        users, nodes = self._get_counters(Subject.USER), self._get_counters(Subject.NODE)
        features = {columns.USER_PAIR_COUNTERS: profiles.compute_pair_features(users, nodes)}
        if counters.attribute_slots:
            assert self.attributes
            keys = profiles.nodes
            categories = Lookup(keys, self.attributes.gather(keys, self.day)[0])
            features[columns.ATTRIBUTE_COUNTERS] = profiles.compute_attribute_features(categories)
        if counters.embedding_size:
            features[columns.EMBEDDING_COSINES] = compute_embedding_features(
                profiles, self.tables[EMBEDDINGS], self._reference
            )
        if relation := self.spec.similar_item_relation:
            features[columns.SIMILAR_ITEM_MATCHES] = profiles.compute_similar_item_features(
                *self.graph.get_weighted_lists(relation), self.tables[get_table_name(Subject.NODE)]["event_share"]
            )
        return features

    @cached_property
    def _reference(self) -> ReferenceNodes:
        return ReferenceNodes.from_lookups(self.tables[REFERENCE_TABLE])

    def _get_counters(self, subject: Subject) -> Lookup:
        return self.tables[get_table_name(subject)]["values"]
