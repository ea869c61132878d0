"""Load the counters that the rows of one Spark partition need, one day after another."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from hopline.etl.counters.spec import CounterWindow
from hopline.etl.counters.windows import CounterCalculator
from hopline.features.attributes import NodeAttributes
from hopline.features.counter_features import CounterFeatureLookup
from hopline.features.counter_files import CounterFiles, to_counter_columns
from hopline.features.counter_spec import Subject
from hopline.features.graph_features import GraphFeatureLookup
from hopline.features.sample_spec import SampleSpec
from hopline.schema.keys import combine_keys


@dataclass(frozen=True)
class CounterSources:
    files: Mapping[int, CounterFiles]  # by day
    windows: Mapping[int, CounterWindow]  # by day
    load_attributes: Callable[[], NodeAttributes] | None  # those of the candidates, if their values are counted
    gathers_counters: bool  # whether the rows also get the columns that `samples` does not store


class PartitionCounters:
    """The users' pair counters are merged from the aggregates here, because only a few users have requests on a day."""

    def __init__(self, spec: SampleSpec, sources: CounterSources, user_keys: np.ndarray) -> None:
        assert spec.counters
        self._spec, self._counters, self._sources = spec, spec.counters, sources
        self._attributes = sources.load_attributes() if sources.load_attributes else None
        key_range = int(user_keys.min()), int(user_keys.max())
        self._calculator = CounterCalculator(spec.counters, Subject.USER_PAIR, key_range)

    def load_day(
        self, day: int, candidates: pa.Table, candidate_keys: np.ndarray, graph: GraphFeatureLookup
    ) -> CounterFeatureLookup:
        """Load what the logged `candidates` of `day` need. `candidate_keys` also has the possible sampled negatives."""
        counters, user_keys = self._counters, candidates["user_key"].unique().to_numpy()
        contexts, user_pairs, keys = candidates["context"].to_numpy(), {}, {}
        node_keys = [candidate_keys, pd.unique(contexts)]
        if counters.has_users:
            rows = self._calculator.compute_counters(self._sources.windows[day], user_keys)
            user_pairs = to_counter_columns(counters, Subject.USER_PAIR, rows)
            keys[Subject.USER] = user_keys
        if counters.has_context:
            keys[Subject.CONTEXT_PAIR] = combine_keys(contexts, candidates["candidate"].to_numpy())
        if counters.embedding_size:
            node_keys.append(user_pairs["partner"])
        if relation := self._spec.similar_item_relation:
            node_keys.append(graph.get_weighted_lists(relation)[0][candidate_keys])
        keys[Subject.NODE] = pd.unique(np.concatenate(node_keys, axis=None))
        tables = self._sources.files[day].read_lookups(counters, keys)
        return CounterFeatureLookup(self._spec, day, tables, user_pairs, graph, self._attributes)
