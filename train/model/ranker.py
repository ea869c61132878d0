"""The ranker: a network and its trees, with the vocabulary and attributes that they need to score rows of `samples`."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch.nn import functional as F

from hopline.arrays import Columns, mark_run_starts
from hopline.features.attributes import NodeAttributes
from hopline.train.encoders.base import AttentionWeights
from hopline.train.features.batch import Batch, make_batch
from hopline.train.features.vocabulary import Vocabulary
from hopline.train.model.blend import Blend
from hopline.train.model.network import Network
from hopline.train.model.tree_inputs import TreeInputReader, TreeInputs
from hopline.train.model_spec import ModelSpec


class Ranker:
    """The one scoring path, which validation, `hopline score` and online serving share."""

    def __init__(self, model_spec: ModelSpec, vocabulary: Vocabulary, attributes: Mapping[str, NodeAttributes]) -> None:
        """Build a network with initial weights. `attributes` must hold every source in `model_spec.attributes`."""
        self.model_spec = model_spec
        self.vocabulary = vocabulary
        self.attributes = {
            source: attributes[source].select_vectors(source, model_spec.get_vector_sizes(source))
            for source in model_spec.attributes
        }
        self.network = Network(model_spec, len(vocabulary))
        self.blend = Blend()  # the network alone, until training has finished
        self._tree_input_reader = TreeInputReader(model_spec)
        # The state of row-wise Adagrad by parameter name, which a warm start continues from.
        self.adagrad_accumulators: dict[str, torch.Tensor] = {}

    @property
    def columns(self) -> list[str]:
        """The columns of `samples` that the network reads."""
        network = self.network
        feature_columns = self.model_spec.samples.feature_columns
        return [*network.node_columns, *network.match_columns, *network.count_columns, *feature_columns]

    @property
    def packages(self) -> list[str]:
        """The distributions that serving needs for this model, in addition to those that every model needs."""
        return sorted({*self.network.head.packages, *(["lightgbm"] if self.blend.trees else [])})

    def collate_rows(self, rows: Columns) -> Batch:
        """Convert rows of `samples` to a batch on the network's device."""
        network = self.network
        batch = make_batch(
            rows,
            network.node_columns,
            network.match_columns,
            network.count_columns,
            self.model_spec.encodings,
            self.vocabulary,
            self.attributes,
            self.model_spec.attribute_fallback_keys,
        )
        return batch.to(network.embeddings.table.weight.device)

    @torch.no_grad()
    def update_mean_embeddings(self) -> None:
        """Set each categorical feature's mean row to the mean of its values' rows, weighted by their frequencies.

        A zero vector would not be neutral, because the embeddings of a feature also learn a part of the bias.
        """
        mean_keys, value_keys, counts = self.vocabulary.mean_terms
        if not len(mean_keys):
            return
        offsets = np.flatnonzero(mark_run_starts(mean_keys))
        mean_rows, value_rows = map(self.vocabulary.get_rows, (mean_keys[offsets], value_keys))
        fractions = counts / np.add.reduceat(counts, offsets).repeat(np.diff(offsets, append=len(counts)))
        for table in self.network.embedding_tables:
            if len(table) == len(self.vocabulary):
                rows, starts = (torch.as_tensor(indices, device=table.device) for indices in (value_rows, offsets))
                weights = table.new_tensor(fractions)
                table[mean_rows] = F.embedding_bag(rows, table, starts, mode="sum", per_sample_weights=weights)

    def compute_tree_inputs(self, batch: Batch) -> TreeInputs:
        return self._tree_input_reader.read_inputs(batch, self.network.compute_static_features(batch))

    def predict_scores(self, batch: Batch, attention: AttentionWeights | None = None) -> np.ndarray:
        """Return the click probability of each non-padding candidate, in row order, with shape (candidates,)."""
        network_logits, tree_logits = self.predict_component_logits(batch, attention).T
        blend = self.blend
        logits = blend.network_weight * network_logits + blend.trees_weight * tree_logits + blend.bias
        return torch.sigmoid(torch.from_numpy(logits)).numpy()

    def predict_component_logits(self, batch: Batch, attention: AttentionWeights | None = None) -> np.ndarray:
        """Return the logits of the network and of the trees, with shape (candidates, 2). Absent trees are constant.

        Negative downsampling raises the odds by a factor of 1 / `samples.keep_unclicked`, which is corrected here.
        """
        if self.network.training:
            self.network.eval()
        logits = np.zeros((len(batch.candidate_indices), 2))
        with torch.inference_mode():
            prediction = self.network(batch, attention)
            logits[:, 0] = prediction.logits.cpu().numpy()
            if trees := self.blend.trees:
                inputs = self._tree_input_reader.read_inputs(batch, prediction.static_features)
                logits[:, 1] = trees.predict_logits(inputs)
        return logits + math.log(self.model_spec.samples.settings.keep_unclicked)
