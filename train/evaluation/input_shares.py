"""Measure the shares of one day's inputs that are present, known to a model, or covered by the graph.

Each measurement reads a bounded sample of rows, and scans any larger table one file at a time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hopline.arrays import Columns
from hopline.features.attributes import NodeAttributes
from hopline.features.graph_features import POPULARITY_SCHEMA
from hopline.features.graph_files import GraphFiles
from hopline.schema.columns import get_sequence_column
from hopline.schema.keys import PADDING, NodeType
from hopline.schema.tables import ATTRIBUTE_TABLES, EVENTS, IMPRESSIONS, TICKETS
from hopline.storage.data_files import DataFile, read_files, scan_files
from hopline.train.data.readers import read_chunks
from hopline.train.evaluation.input_baseline import Share, ShareKey, ShareKind
from hopline.train.features.vocabulary import Vocabulary, select_candidate_features
from hopline.train.model_spec import ModelSpec

SAMPLE_ROW_COUNT = 10_000
MAX_SAMPLED_FILE_COUNT = 4
# By log table: each id column, and the column of the requests that has ids of the same node type.
ID_COLUMNS: dict[str, dict[str, str | None]] = {
    EVENTS: {"user": "user", "item": "item", "query": "query", "session": None},
    IMPRESSIONS: {"user": None, "item": None, "query": None},
    TICKETS: {"buyer": "user", "passenger": "user"},
}
Shares = dict[ShareKey, Share]


def measure_log_shares(files_by_table: Mapping[str, Sequence[DataFile]], request_table: str) -> Shares:
    """Measure how often the id columns of one day's logs are filled, and how often their ids occur in the requests."""
    shares: Shares = {}
    for table, files in files_by_table.items():
        rows = _sample_log_rows(files, pa.schema(dict.fromkeys(ID_COLUMNS[table], pa.string())))
        id_count = max(len(column.unique()) for column in rows.columns)  # Any one column may be blank.
        for column, request_column in ID_COLUMNS[table].items():
            subject, ids = f"{table}.columns.{column}", rows[column].drop_null().unique()
            shares |= _count_share(ShareKind.FILLED, subject, rows[column].is_valid().to_numpy(), id_count)
            if request_column and table != request_table and len(ids):
                schema = pa.schema({request_column: pa.string()})
                is_matched = np.zeros(len(ids), bool)
                for file in files_by_table[request_table]:
                    matches = read_files([file], schema, pc.field(request_column).isin(ids))[request_column]
                    is_matched |= pc.is_in(ids, matches.unique()).to_numpy(zero_copy_only=False)
                shares |= _count_share(ShareKind.MATCHED, subject, is_matched, id_count)
    return shares


@dataclass(frozen=True)
class SampleMeter:
    """Measures the inputs of one model in `samples`, with the graph and the attributes that it would serve."""

    model_spec: ModelSpec
    vocabulary: Vocabulary
    attributes: Mapping[str, NodeAttributes]
    is_baseline: bool

    def measure_shares(self, files: Sequence[DataFile], graph: GraphFiles, serving_day: int) -> Shares:
        spec = self.model_spec.samples
        history_columns = [get_sequence_column(node_type) for node_type in spec.history_types]
        columns = ["user_key", "candidate", "label", *spec.feature_columns]
        if not (rows := _sample_requests(files, columns if spec.is_table else [*columns, "context", *history_columns])):
            return {}
        user_count = len(np.unique(rows["user_key"]))
        is_logged = rows["label"] == 1 if spec.sampled_negatives else rows["candidate"] != PADDING
        shares = self._measure_features(spec.feature_source, *select_candidate_features(rows, is_logged), user_count)
        if not spec.sampled_negatives:
            shares |= _count_share(ShareKind.CLICKED, spec.feature_source, rows["label"][is_logged] == 1, user_count)
        if spec.is_table:
            return shares

        nodes = self._select_nodes(rows, is_logged)
        for node_type, keys in nodes.items():
            shares |= self._measure_known_share(f"columns.{node_type}", keys, user_count)
        for source in self.model_spec.attributes:
            if (node_type := ATTRIBUTE_TABLES[source]) in nodes:
                categories, numbers = self.attributes[source].gather(nodes[node_type], serving_day)
                shares |= self._measure_features(source, categories, numbers, user_count)
                shares |= self._measure_vectors(source, nodes[node_type], serving_day, user_count)
        return shares | self._measure_graph(nodes, graph, user_count)

    def _select_nodes(self, rows: Columns, is_logged: np.ndarray) -> dict[NodeType, np.ndarray]:
        """Return the requests' keys by node type. A type that is neither candidate nor context comes from histories."""
        spec = self.model_spec.samples
        nodes = {node_type: rows[get_sequence_column(node_type)][:, :1] for node_type in spec.history_types}
        if spec.context:
            nodes[spec.context] = rows["context"]
        nodes["user"] = rows["user_key"]
        nodes[spec.settings.candidate] = rows["candidate"][is_logged]
        return {node_type: keys[keys != PADDING] for node_type, keys in nodes.items()}

    def _measure_features(self, source: str, categories: np.ndarray, numbers: np.ndarray, user_count: int) -> Shares:
        shares: Shares = {}
        slot_index = number_index = 0
        for name, slot_count in self.model_spec.features.get(source, {}).items():
            if slot_count:
                keys = categories[:, slot_index : slot_index + slot_count]
                slot_index += slot_count
                is_present = (keys != PADDING).any(1)
                shares |= self._measure_known_share(f"{source}.{name}", keys[keys != PADDING], user_count)
            else:
                is_present = ~np.isnan(numbers[:, number_index])
                number_index += 1
            shares |= _count_share(ShareKind.PRESENT, f"{source}.{name}", is_present, user_count)
        return shares

    def _measure_vectors(self, source: str, keys: np.ndarray, day: int, user_count: int) -> Shares:
        distinct_keys, indices = np.unique(keys, return_inverse=True)
        vectors = self.attributes[source].gather_vectors(distinct_keys, day)
        shares: Shares = {}
        for name in self.model_spec.get_vector_sizes(source):
            shares |= _count_share(ShareKind.PRESENT, f"{source}.{name}", vectors[name].any(1)[indices], user_count)
        return shares

    def _measure_known_share(self, subject: str, keys: np.ndarray, user_count: int) -> Shares:
        if self.is_baseline and (keys == keys[:1]).all():
            return {}  # A feature with one value a day, such as the month, is expected to get new values.
        return _count_share(ShareKind.KNOWN, subject, self.vocabulary.contains_categories(keys), user_count)

    def _measure_graph(self, nodes: Mapping[NodeType, np.ndarray], graph: GraphFiles, user_count: int) -> Shares:
        candidates = nodes[self.model_spec.samples.settings.candidate]
        row_filter = pc.field("key").isin(np.unique(candidates)) & (pc.field("popularity") > 0)
        is_popular = np.isin(candidates, read_files(graph.nodes, POPULARITY_SCHEMA, row_filter)["key"].to_numpy())
        shares = _count_share(ShareKind.POPULAR, EVENTS, is_popular, user_count)

        relations = [relation for relation in self.model_spec.serving_sample_spec.relations if relation.src in nodes]
        if relations:
            schema = pa.schema({"relation": pa.string(), "src_key": pa.int64()})
            lists = read_files(graph.neighbors, schema, pc.field("src_key").isin(np.concatenate([*nodes.values()])))
            for relation in relations:
                listed_keys = lists.filter(pc.field("relation") == relation.name)["src_key"]
                is_listed = np.isin(nodes[relation.src], listed_keys.to_numpy())
                shares |= _count_share(ShareKind.LISTED, relation.name, is_listed, user_count)
        return shares


def _count_share(kind: ShareKind, subject: str, mask: np.ndarray, group_count: int) -> Shares:
    """Return the share of true cells in `mask`, if any. They form `group_count` independent groups, such as users."""
    return {(kind, subject): Share(float(mask.mean()), min(len(mask), group_count))} if len(mask) else {}


def _sample_log_rows(files: Sequence[DataFile], schema: pa.Schema) -> pa.Table:
    """Return about `SAMPLE_ROW_COUNT` evenly spaced rows of at most `MAX_SAMPLED_FILE_COUNT` of the largest files."""
    files = sorted(files, key=lambda file: -file.row_count)[:MAX_SAMPLED_FILE_COUNT]
    step = 1 + sum(file.row_count for file in files) // SAMPLE_ROW_COUNT
    return pa.concat_tables(table.take(np.arange(0, len(table), step)) for table in scan_files(files, schema))


def _sample_requests(files: Sequence[DataFile], columns: Sequence[str]) -> Columns:
    """Return evenly spaced rows of the first row groups of `files`. Files are split by a hash of the user."""
    chunks, row_count = [], 0
    for chunk in read_chunks("arrow", files, columns):
        step = 1 + len(chunk["label"]) // SAMPLE_ROW_COUNT
        chunks.append({name: column[::step] for name, column in chunk.items()})
        row_count += len(chunk["label"])
        if row_count >= SAMPLE_ROW_COUNT:
            break
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in columns} if chunks else {}
