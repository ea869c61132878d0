"""Collation of rows of `samples` into the tensors that a network reads.

Tensor shapes in this package use these letters:

    B    requests: the rows of `samples` in a batch
    C    candidate slots per request, including padding
    R    candidates in the batch, excluding padding. A head has one row for each, so heads call this axis `rows`.
    U    distinct nodes in the batch that have embeddings
    L    positions in a history
    N    neighbors in a neighbor list
    d    the embedding size, also written `dim`
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from hopline.arrays import Columns
from hopline.features.attributes import NodeAttributes
from hopline.schema.keys import PADDING
from hopline.train.features.encodings import FeatureEncodings
from hopline.train.features.vocabulary import Vocabulary, select_candidate_features
from hopline.train.gather import gather_rows


@dataclass(frozen=True)
class Batch:
    """A batch in which each distinct node is listed once, and `nodes` refers to it by index. Index 0 is padding.

    Two node indices are equal exactly when their keys are, even if both nodes share the unknown embedding row.
    Nodes that are only compared, and never embedded, have indices from U upward and no entry in the (U, …) tensors.
    """

    nodes: dict[str, Tensor]  # node indices by column of `samples`; `candidate` is (B, C)
    counts: dict[str, Tensor]  # floats by column of `samples`, such as ages, popularity and affinities
    candidate_indices: Tensor  # (R,) the indices of the non-padding candidates in a flattened (B · C)
    keys: Tensor  # (U,) each node's key
    node_rows: Tensor  # (U,) each node's embedding row
    attribute_rows: Tensor  # (U, category slots) the embedding rows of each node's categorical attributes
    attribute_numbers: Tensor  # (U, 2 · numeric attributes) scaled values, then presence flags
    attribute_vectors: dict[str, Tensor]  # (U, size) unit vectors by `<source>.<name>`; zero if missing
    features: Tensor  # (R, category slots) indices into `feature_rows`
    feature_rows: Tensor  # the distinct embedding rows of the row features, with the padding row first
    feature_numbers: Tensor  # (R, 2 · numeric features) scaled values, then presence flags

    @cached_property
    def cache(self) -> dict[str, Tensor]:
        """Tensors that depend only on the batch. The first encoder that needs one stores it for the others."""
        return {}

    @cached_property
    def request_indices(self) -> Tensor:
        """The index of each candidate's request, with shape (R,)."""
        return self.candidate_indices // self.nodes["candidate"].shape[1]

    def select_candidates(self, values: Tensor) -> Tensor:
        """Drop the padding slots of `values`: (B, C, …) to (R, …)."""
        flattened = values.flatten(0, 1)
        if len(flattened) == len(self.candidate_indices):
            return flattened
        return gather_rows(flattened.flatten(1), self.candidate_indices).unflatten(1, flattened.shape[1:])

    def expand_to_candidates(self, values: Tensor) -> Tensor:
        """Repeat each request's `values` for each of its candidates: (B, …) to (R, …)."""
        return gather_rows(values.flatten(1), self.request_indices).unflatten(1, values.shape[1:])

    def to(self, device: torch.device) -> "Batch":
        def move_value(value: Tensor | dict[str, Tensor]) -> Any:
            if isinstance(value, Tensor):
                return move_to_device(value, device)
            return {column: move_to_device(tensor, device) for column, tensor in value.items()}

        if device == self.candidate_indices.device:
            return self
        return Batch(**{field.name: move_value(getattr(self, field.name)) for field in fields(self)})


def move_to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy `tensor` to `device`. A copy to a GPU goes through pinned memory, so that it does not block the host."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def make_batch(
    rows: Columns,
    embedded_columns: Sequence[str],
    match_columns: Sequence[str],
    count_columns: Sequence[str],
    encodings: FeatureEncodings,
    vocabulary: Vocabulary,
    attributes: Mapping[str, NodeAttributes],
    attribute_fallback_keys: np.ndarray,
) -> Batch:
    """Collate `rows` into a batch on the CPU.

    The nodes in `embedded_columns` get embedding rows and attributes, and those in `match_columns` get only node
    indices. The values in `count_columns` are converted to float32.
    """
    candidate_mask = rows["candidate"] != PADDING
    request_count = len(candidate_mask)
    categories, numbers = select_candidate_features(rows, candidate_mask)
    feature_rows, features = vocabulary.encode_categories(encodings, categories, numbers)

    # Trailing candidate slots that are padding in every row cost time and change no score, so they are dropped.
    slot_count = int(np.flatnonzero(candidate_mask.any(0)).max(initial=0)) + 1
    node_columns = [*embedded_columns, *match_columns]
    matrices = {column: rows[column].reshape(request_count, -1) for column in (*node_columns, *count_columns)}
    for column, values_per_candidate in encodings.spec.get_candidate_columns().items():
        if column in matrices:
            matrices[column] = matrices[column][:, : values_per_candidate * slot_count]

    key_matrices = [matrices[column] for column in node_columns]
    is_dated = any(source.is_dated for source in attributes.values())
    node_indices, keys, days = _factorize_nodes(key_matrices, rows["date"], is_dated)
    column_indices = torch.from_numpy(node_indices)[1:].split([matrix.size for matrix in key_matrices])

    # Nodes are numbered in order of appearance, and the embedded columns come first.
    embedded_cell_count = 1 + sum(matrices[column].size for column in embedded_columns)
    embedded_node_count = 1 + int(node_indices[:embedded_cell_count].max())
    keys, days = keys[:embedded_node_count], days[:embedded_node_count]
    attribute_keys, attribute_numbers = _gather_attributes(attributes, keys, days)
    node_rows = vocabulary.get_rows(keys)

    return Batch(
        nodes={
            column: indices.view(request_count, -1)
            for column, indices in zip(node_columns, column_indices, strict=True)
        },
        counts={column: torch.from_numpy(matrices[column].astype(np.float32)) for column in count_columns},
        candidate_indices=torch.from_numpy(np.flatnonzero(candidate_mask[:, :slot_count])),
        keys=torch.from_numpy(keys),
        node_rows=torch.from_numpy(node_rows),
        attribute_rows=torch.from_numpy(
            vocabulary.encode_attributes(attribute_keys, node_rows, attribute_fallback_keys)
        ),
        attribute_numbers=torch.from_numpy(vocabulary.standardize_numbers(attribute_numbers, numbers.shape[1])),
        attribute_vectors={
            f"{source}.{name}": torch.from_numpy(vectors)
            for source, versions in attributes.items()
            for name, vectors in versions.gather_vectors(keys, days).items()
        },
        features=torch.from_numpy(features),
        feature_rows=torch.from_numpy(feature_rows),
        feature_numbers=torch.from_numpy(vocabulary.encode_numbers(encodings, numbers)),
    )


def _factorize_nodes(
    key_matrices: Sequence[np.ndarray], request_days: np.ndarray, is_dated: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the node index of every cell of `key_matrices`, and the key and day of each distinct node.

    One padding cell is prepended, so that padding is node 0. If `is_dated`, attributes change over time, so a node is
    a (key, day) pair. Otherwise a single day is returned for all nodes.
    """
    cell_keys = np.concatenate([[PADDING], *key_matrices], axis=None)
    key_indices, keys = pd.factorize(cell_keys, size_hint=len(cell_keys) // 2)
    if not is_dated:
        return key_indices, keys, request_days[:1]
    cell_days = np.concatenate([[0], *(request_days.repeat(matrix.shape[1]) for matrix in key_matrices)])
    node_indices, packed_pairs = pd.factorize(key_indices << 32 | cell_days * (key_indices > 0))
    return node_indices, keys[packed_pairs >> 32], packed_pairs & 0xFFFFFFFF


def _gather_attributes(
    attributes: Mapping[str, NodeAttributes], keys: np.ndarray, days: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the category keys and the numbers of each node, with the columns of all sources concatenated."""
    no_columns = np.zeros((len(keys), 0), np.int64)
    category_blocks, number_blocks = [no_columns], [no_columns]
    for source in attributes.values():
        categories, numbers = source.gather(keys, days)
        category_blocks.append(categories)
        number_blocks.append(numbers)
    return np.hstack(category_blocks), np.hstack(number_blocks)
