"""The attentional factorization machine (AFM): attention pooling over the element-wise products of all field pairs."""

from torch import Tensor, nn

from hopline.config.base import ListSize
from hopline.config.model import ModelSettings
from hopline.train.heads import FieldHead, Section, Shape
from hopline.train.layers.chunking import apply_in_chunks
from hopline.train.layers.interactions import compute_pair_products, count_pairs
from hopline.train.layers.mlp import Dropout
from hopline.train.layers.pooling import AttentionPooling


class Afm(FieldHead):
    class Options(Section):
        attention_size: ListSize = 16

    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.pooling = AttentionPooling(settings.dim, self.options.attention_size, bias=True)
        self.dropout = Dropout(settings.dropout)
        self.output = nn.Linear(settings.dim, 1)
        # The head starts as a factorization machine: uniform attention gives the mean of the pairs, scaling by
        # `pair_count` turns that into their sum, and output weights of 1 turn products into inner products.
        self.pair_count = count_pairs(shape.fields)
        nn.init.ones_(self.output.weight)

    def logits(self, fields: Tensor) -> Tensor:
        pooled = apply_in_chunks(self._pool_pairs, fields, self.pair_count * fields.shape[2])
        return self.output(self.dropout(self.pair_count * pooled)).squeeze(1)

    def _pool_pairs(self, fields: Tensor) -> Tensor:
        row_count, _, dim = fields.shape
        by_field = fields.transpose(0, 1).flatten(1)  # (fields, rows · dim)
        return self.pooling(compute_pair_products(by_field, by_field).unflatten(1, (row_count, dim)))
