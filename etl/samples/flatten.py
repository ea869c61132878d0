"""Convert the candidates and events of one Spark partition, which holds whole users, to rows of `samples`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hopline.arrays import Columns, mark_run_starts, pick_row_per_group, to_columns, to_lists
from hopline.etl.samples.clocks import MAX_SKEW, DayClock, find_burst_starts
from hopline.etl.samples.counters import CounterSources, PartitionCounters
from hopline.etl.samples.negative_pools import POOL_SCHEMA
from hopline.etl.samples.sampling import downsample_negatives, hash_splitmix64, pack_candidates, sample_negatives
from hopline.etl.samples.sequences import UserSequenceIndex
from hopline.features.affinity import UserAffinities, count_affinities
from hopline.features.counter_features import CounterFeatureLookup
from hopline.features.graph_features import GraphFeatureLookup
from hopline.features.graph_files import GraphFiles
from hopline.features.sample_spec import SampleSpec
from hopline.schema.columns import UNLABELED, get_age_column, get_event_type_column, get_sequence_column
from hopline.schema.dates import MICROS_PER_SECOND, add_days, get_day_start_micros
from hopline.schema.event_types import EVENT_TYPE
from hopline.schema.keys import HISTORY_TYPES, NodeType
from hopline.spark import get_tiebreak_name
from hopline.storage.data_files import DataFile, read_files

VALUES_PER_BATCH = 1_200_000
# A block has about this many rows per day, so that its sorts and hash tables fit in the CPU cache.
ROWS_PER_BLOCK = 100_000
# The greatest gaps within a burst, in microseconds. Two events a second apart can be separate actions.
MAX_IMPRESSION_GAP = 2 * MICROS_PER_SECOND
MAX_EVENT_GAP = MICROS_PER_SECOND - 1


@dataclass(frozen=True)
class UserBlock:
    """All rows of the users in one range of user keys."""

    candidates: pa.Table
    events: pa.Table
    history_types: Sequence[NodeType]

    def get_sequence_indexes(self, clock: DayClock) -> Mapping[NodeType, UserSequenceIndex]:
        """Return the indexes for the requests of one day. All days that have a single resolution share them."""
        if len(clock.resolutions) == 1:
            return self._shared_indexes
        return self._build_indexes(clock.compute_end_times(self.events["time"].to_numpy()))

    @cached_property
    def _shared_indexes(self) -> Mapping[NodeType, UserSequenceIndex]:
        return self._build_indexes(self.events["time"].to_numpy())

    def _build_indexes(self, end_times: np.ndarray) -> Mapping[NodeType, UserSequenceIndex]:
        return {
            node_type: UserSequenceIndex(
                user_keys=self.events["user_key"].to_numpy(),
                times=self.events["time"].to_numpy(),
                end_times=end_times,
                node_keys=self.events[node_type].to_numpy(),
                tiebreaks=self.events[get_tiebreak_name(node_type)].to_numpy(),
                type_codes=self.events[EVENT_TYPE].to_numpy() if EVENT_TYPE in self.events.column_names else None,
            )
            for node_type in self.history_types
        }


@dataclass(frozen=True)
class Flattener:
    """Groups candidates into requests, and attaches each request's histories and graph features."""

    spec: SampleSpec
    graphs: Mapping[int, GraphFiles]  # by day
    clocks: Mapping[int, DayClock]  # by day
    negative_distributions: Mapping[int, Sequence[DataFile]]  # by day; empty unless negatives are sampled
    timezone: str
    counters: CounterSources | None = None

    def flatten_partition(self, partition: pa.Table) -> Iterator[pa.Table]:
        """Yield batches of samples. The rows of `partition` with a `date` are candidates, and the rest are events."""
        history_types = self.spec.history_types
        is_event = pc.field("date").is_null()
        event_columns = [*history_types, *map(get_tiebreak_name, history_types)]
        event_columns += [EVENT_TYPE] if self.spec.event_types else []
        events = partition.select(["date", "user_key", "time", *event_columns]).filter(is_event)
        candidates = partition.drop_columns(event_columns).filter(~is_event)
        days = sorted(candidates["date"].unique().to_pylist())
        block_count = 1 + len(partition) // (ROWS_PER_BLOCK * max(len(days), 1))
        first_key, last_key = pc.min_max(partition["user_key"]).as_py().values()
        parts = (_split_by_user(rows, (first_key, last_key), block_count) for rows in (candidates, events))
        blocks = [UserBlock(requests, history, history_types) for requests, history in zip(*parts, strict=True)]
        history_keys = [events[node_type].unique().to_numpy() for node_type in history_types]
        if self.counters and days:
            partition_counters = PartitionCounters(self.spec, self.counters, candidates["user_key"].to_numpy())
        for day in days:
            candidates_by_block = [block.candidates.filter(pc.field("date") == day) for block in blocks]
            distribution = self._read_negative_distribution(day)
            logged = pa.concat_tables(candidates_by_block)
            candidate_keys = distribution["key"] if distribution else logged["candidate"].unique().to_numpy()
            start_keys = [candidate_keys, logged["user_key"].unique().to_numpy(), *history_keys]
            graph = self._load_reachable_graph(day, pd.unique(np.concatenate(start_keys)))
            counters = partition_counters.load_day(day, logged, candidate_keys, graph) if self.counters else None
            for day_candidates, block in zip(candidates_by_block, blocks, strict=True):
                if len(day_candidates):
                    yield from self._flatten_block(day, day_candidates, block, graph, counters, distribution)

    def _read_negative_distribution(self, day: int) -> Columns | None:
        if not self.negative_distributions:
            return None
        pool = read_files(self.negative_distributions[day], POOL_SCHEMA)
        return to_columns(pool.sort_by([("min_size", "ascending"), ("key", "ascending")]))

    def _load_reachable_graph(self, day: int, start_keys: np.ndarray) -> GraphFeatureLookup:
        return GraphFeatureLookup.from_arrow(self.spec, *self.graphs[day].read_reachable(self.spec, start_keys))

    def _flatten_block(
        self,
        day: int,
        day_candidates: pa.Table,
        block: UserBlock,
        graph: GraphFeatureLookup,
        counters: CounterFeatureLookup | None,
        distribution: Columns | None,
    ) -> Iterator[pa.Table]:
        """Yield the samples of one block on one day, in batches of about `VALUES_PER_BATCH` values."""
        spec, clock = self.spec, self.clocks[day]
        affinities = None
        if spec.settings.habits:
            settings = spec.settings.model_copy(update={"history_delay": max(spec.settings.history_delay, clock.skew)})
            affinity_rows = count_affinities(block.events, spec.history_types, day, settings, self.timezone)
            affinities = UserAffinities.from_arrow(affinity_rows)
        requests, request_indices = _group_requests(day_candidates)
        seeds = requests["seed"].to_numpy()
        candidates = to_columns(day_candidates.select(["candidate", "label", *spec.feature_columns]))
        # The click of such a request can be logged on the previous day, and is then in the request's graph.
        is_leaking = requests["time"].to_numpy() < clock.day_start + min(clock.skew, MAX_SKEW) * MICROS_PER_SECOND
        candidates["label"] = np.where(is_leaking[request_indices], UNLABELED, candidates["label"])
        if distribution:
            request_indices, candidates = self._add_sampled_negatives(
                request_indices, seeds, candidates["candidate"], distribution
            )
        if counters:  # Downsampling depends on the labels, so the ranks within a request must precede it.
            request_keys = to_columns(requests.select(["user_key", "context"]))
            candidates |= counters.compute_candidate_features(
                request_keys, request_indices, candidates["candidate"], candidates.get("numbers")
            )
        if (keep_fraction := spec.settings.keep_unclicked) < 1:
            mask = downsample_negatives(
                seeds[request_indices], candidates["candidate"], candidates["label"], keep_fraction
            )
            request_indices = request_indices[mask]
            candidates = {name: column[mask] for name, column in candidates.items()}
        if not len(request_indices):
            return
        row_requests, candidate_indices = pack_candidates(
            request_indices, seeds, candidates["candidate"], candidates["label"], spec.settings.candidates_per_row
        )
        # The index -1 marks padding, and selects the row of zeros that is appended here.
        candidates = {name: np.concatenate([column, np.zeros_like(column[:1])]) for name, column in candidates.items()}

        burst_starts = find_burst_starts(
            requests["user_key"].to_numpy(),
            requests["time"].to_numpy(),
            requests["has_request_id"].to_numpy(),
            max_gap=MAX_EVENT_GAP if spec.sampled_negatives else MAX_IMPRESSION_GAP,
        )
        cutoffs = clock.compute_cutoffs(burst_starts, spec.settings.history_delay)[row_requests]
        sequence_indexes = block.get_sequence_indexes(clock)

        batch_size = max(1, VALUES_PER_BATCH // spec.values_per_row)
        for start in range(0, len(candidate_indices), batch_size):
            batch_rows = slice(start, start + batch_size)
            samples = requests.take(row_requests[batch_rows]).drop_columns(["seed", "has_request_id"])
            columns = {name: column[candidate_indices[batch_rows]] for name, column in candidates.items()}
            columns |= self._build_history_columns(day, samples, cutoffs[batch_rows], sequence_indexes)
            rows = columns | to_columns(samples.select(["user_key", "context"]))
            columns |= graph.compute_graph_features(rows, affinities)
            if counters and self.counters and self.counters.gathers_counters:
                columns |= counters.gather_node_counters(rows)
            for name, matrix in columns.items():
                samples = samples.append_column(name, to_lists(matrix))
            yield samples

    def _build_history_columns(
        self, day: int, requests: pa.Table, cutoffs: np.ndarray, sequence_indexes: Mapping[NodeType, UserSequenceIndex]
    ) -> Columns:
        """Return the keys, ages and any type codes of each history, as (requests, `samples.history`) matrices."""
        settings = self.spec.settings
        earliest_time = get_day_start_micros(add_days(day, -settings.history_days), self.timezone)
        user_keys = requests["user_key"].to_numpy()
        times = requests["time"].to_numpy()
        columns: Columns = {}
        for node_type in HISTORY_TYPES:
            if node_type in sequence_indexes:
                keys, ages, type_codes = sequence_indexes[node_type].get_sequences_as_of(
                    user_keys, times, cutoffs, earliest_time, settings.history
                )
            else:
                keys = ages = type_codes = np.zeros((len(requests), settings.history), np.int32)
            columns[get_sequence_column(node_type)] = keys
            columns[get_age_column(node_type)] = ages
            if self.spec.event_types:
                columns[get_event_type_column(node_type)] = type_codes
        return columns

    def _add_sampled_negatives(
        self, request_indices: np.ndarray, seeds: np.ndarray, keys: np.ndarray, distribution: Columns
    ) -> tuple[np.ndarray, Columns]:
        """Return the request index and the columns of each distinct positive in `keys` and of each drawn negative."""
        order = np.lexsort((keys, request_indices))
        distinct_rows = order[mark_run_starts(request_indices[order], keys[order])]
        positive_requests = request_indices[distinct_rows]
        positive_keys = keys[distinct_rows]
        negative_requests, negative_keys = sample_negatives(
            positive_requests, positive_keys, seeds, distribution, self.spec.settings.negatives
        )
        columns = {
            "candidate": np.append(positive_keys, negative_keys),
            "label": np.repeat([1, 0], [len(positive_keys), len(negative_keys)]),
        }
        return np.append(positive_requests, negative_requests), columns


def _split_by_user(rows: pa.Table, key_range: tuple[int, int], block_count: int) -> list[pa.Table]:
    """Split `rows` into `block_count` equal parts of `key_range`, which has their user keys, in ascending order."""
    first_key, last_key = (key >> 32 for key in key_range)
    offsets = (rows["user_key"].to_numpy() >> 32) - first_key
    block_indices = (offsets * block_count // (last_key - first_key + 1)).astype(np.uint16)
    sorted_rows = rows.take(np.argsort(block_indices, kind="stable"))
    block_ends = np.bincount(block_indices, minlength=block_count).cumsum()
    return [sorted_rows[start:end] for start, end in pairwise([0, *block_ends])]


def _group_requests(candidates: pa.Table) -> tuple[pa.Table, np.ndarray]:
    """Return one row per request, with its random `seed`, and the request index of each candidate.

    The requests are sorted by user and time, so that similar histories are adjacent and compress well. A logged request
    with several contexts becomes one request per context, and all of these get the time of its earliest candidate.
    """
    request_id_codes = pc.dictionary_encode(candidates["request"].combine_chunks()).indices.to_numpy()
    logged_indices, logged_hashes = pd.factorize(hash_splitmix64(candidates["user_key"].to_numpy(), request_id_codes))
    logged_times = np.full(len(logged_hashes), np.iinfo(np.int64).max)
    np.minimum.at(logged_times, logged_indices, candidates["time"].to_numpy())
    request_indices, request_hashes = pd.factorize(hash_splitmix64(candidates["context"].to_numpy(), logged_indices))
    representative_rows = pick_row_per_group(request_indices, len(request_hashes))

    requests = candidates.select(["date", "request", "has_request_id", "user", "user_key", "context"])
    requests = requests.take(representative_rows)
    times = logged_times[logged_indices[representative_rows]]
    seeds = hash_splitmix64(hash_splitmix64(requests["user_key"].to_numpy(), times), requests["context"].to_numpy())
    requests = requests.append_column("time", pa.array(times)).append_column("seed", pa.array(seeds))
    order = pc.sort_indices(requests, [(name, "ascending") for name in ("user_key", "time", "context", "request")])
    return requests.take(order), np.argsort(order.to_numpy())[request_indices]
