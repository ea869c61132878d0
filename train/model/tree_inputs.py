"""The inputs of the trees, none of which depends on a learned weight."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hopline.schema.tables import ATTRIBUTE_TABLES
from hopline.train.features.batch import Batch
from hopline.train.model_spec import ModelSpec


class TreeInputs(NamedTuple):
    numbers: np.ndarray  # (rows, numeric inputs) float32; a missing attribute is NaN
    categories: np.ndarray  # (rows, categorical inputs) the vocabulary row of each value


class _AttributeColumns(NamedTuple):
    """The columns of a batch's attribute matrices that apply to one node type."""

    values: list[int]
    flags: list[int]
    categories: list[int]


class TreeInputReader:
    """Adds the row's categories, and the attributes of its candidate, context and user, to the dense features.

    A feature with several category slots is omitted, because a split on one slot would depend on the values' order.
    """

    def __init__(self, model_spec: ModelSpec) -> None:
        sample_spec = model_spec.samples
        columns_by_source = {
            source: _AttributeColumns([], [], []) for source in (sample_spec.feature_source, *model_spec.attributes)
        }
        for location in model_spec.list_feature_locations():
            columns = columns_by_source[location.source]
            if location.is_numeric:
                columns.values.append(location.indices[0])
                columns.flags.append(location.indices[1])
            elif len(location.indices) == 1:
                columns.categories.append(location.indices[0])
        self._feature_slots = columns_by_source[sample_spec.feature_source].categories
        node_types = {"candidate": sample_spec.settings.candidate, "context": sample_spec.context, "user_key": "user"}
        self._columns_by_node = {
            node_column: columns_by_source[source]
            for node_column, node_type in node_types.items()
            for source in model_spec.attributes
            if ATTRIBUTE_TABLES[source] == node_type and not sample_spec.is_table
        }

    def read_inputs(self, batch: Batch, static_features: Sequence[Tensor]) -> TreeInputs:
        """Return the inputs of each non-padding candidate. `static_features` is that of `Prediction`."""
        numbers = [batch.feature_numbers[:, :0], *static_features]  # The empty block allows for no features.
        categories = [batch.feature_rows[batch.features[:, self._feature_slots]]]
        for node_column, columns in self._columns_by_node.items():
            nodes = batch.nodes[node_column].flatten()
            nodes = nodes[batch.candidate_indices if node_column == "candidate" else batch.request_indices]
            attributes = batch.attribute_numbers[nodes]
            numbers.append(attributes[:, columns.values].where(attributes[:, columns.flags] > 0, torch.nan))
            categories.append(batch.attribute_rows[nodes][:, columns.categories])
        return TreeInputs(torch.cat(numbers, 1).cpu().numpy(), torch.cat(categories, 1).cpu().numpy())
