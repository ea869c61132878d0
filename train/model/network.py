"""The network: node embeddings, a set of encoders and one head. A preset selects the encoders and the head."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from hopline.errors import InputError
from hopline.train.encoders.base import AttentionWeights, Encoder, EncoderInput, EncoderOutput
from hopline.train.encoders.cartesian import CartesianEncoder
from hopline.train.encoders.co_action import CoActionEncoder
from hopline.train.encoders.codes import CategoryCodeEncoder
from hopline.train.encoders.counters import CounterEncoder
from hopline.train.encoders.event_types import EventTypeEncoder
from hopline.train.encoders.features import FeatureEncoder
from hopline.train.encoders.graph_attention import GraphAttentionEncoder
from hopline.train.encoders.graph_match import GraphMatchEncoder
from hopline.train.encoders.item_cf import ItemCfEncoder
from hopline.train.encoders.repeats import RepeatCountEncoder
from hopline.train.encoders.request import RequestEncoder
from hopline.train.encoders.sequences import SequenceEncoder
from hopline.train.encoders.social_match import SocialMatchEncoder
from hopline.train.encoders.statistics import NodeStatisticsEncoder
from hopline.train.encoders.vector_match import VectorMatchEncoder, list_vector_pairs
from hopline.train.encoders.wide import WideEncoder
from hopline.train.features.batch import Batch
from hopline.train.gather import gather_rows
from hopline.train.heads import Head, Shape
from hopline.train.heads.registry import get_head_class
from hopline.train.layers.embedding import Embeddings
from hopline.train.layers.piecewise_linear import PiecewiseLinear
from hopline.train.model_spec import ModelSpec


@dataclass(frozen=True)
class Prediction:
    logits: Tensor  # one for each non-padding candidate
    loss: Tensor | float  # the encoders' auxiliary loss
    static_features: list[Tensor]  # the blocks of dense features that no weight affects, before the numeric encoding


def build_encoders(model_spec: ModelSpec, vocabulary_size: int) -> dict[str, Encoder]:
    """Build the model's encoders, in the order of the head's inputs. Their weights are saved under these keys."""
    settings, sample_spec = model_spec.model, model_spec.samples
    if settings.is_item_cf:
        return {"item_cf": ItemCfEncoder(model_spec)}
    encoders: dict[str, Encoder] = {}
    if not sample_spec.is_table:
        encoders["request"] = RequestEncoder(model_spec)
    if sample_spec.feature_columns:
        encoders["features"] = FeatureEncoder(model_spec)
    if sample_spec.history_types:
        encoders["sequences"] = SequenceEncoder(model_spec)
        encoders["repeats"] = RepeatCountEncoder(model_spec)
        if sample_spec.event_types:
            encoders["event_types"] = EventTypeEncoder(model_spec)
    if model_spec.serving_sample_spec.counters:
        encoders["counters"] = CounterEncoder(model_spec)
    if settings.graph_match:
        encoders["graph_match"] = GraphMatchEncoder(model_spec)
        encoders["social_match"] = SocialMatchEncoder(model_spec)
    if settings.graph_attention:
        encoders["graph_attention"] = GraphAttentionEncoder(model_spec)
    if settings.statistics:
        encoders["statistics"] = NodeStatisticsEncoder(model_spec)
    if list_vector_pairs(model_spec):
        encoders["vector_match"] = VectorMatchEncoder(model_spec)
    if settings.co_action:
        encoders["co_action"] = CoActionEncoder(model_spec, vocabulary_size)
    if settings.cartesian:
        encoders["cartesian"] = CartesianEncoder(model_spec, settings.dim)
    if settings.wide != "none":
        encoders["wide"] = WideEncoder(model_spec, vocabulary_size)
    if get_head_class(settings).reads_codes:
        encoders["codes"] = CategoryCodeEncoder(model_spec)  # must be last, as `Shape.codes` requires
    if not settings.has_network:
        return {
            name: encoder for name, encoder in encoders.items() if has_static_features(encoder) or name == "features"
        }
    return encoders


def has_static_features(encoder: Encoder) -> bool:
    """Return whether `encoder` outputs dense features that are quantities and that no learned weight affects."""
    return encoder.dense_feature_count > 0 and not isinstance(encoder, CoActionEncoder | CategoryCodeEncoder)


def compute_head_shape(encoders: Iterable[Encoder]) -> Shape:
    """Describe the concatenated outputs of `encoders`. If two fields have the same name, it refers to the first."""
    embedding_count = code_count = 0
    groups: list[int] = []
    field_indices: dict[str, int] = {}
    for encoder in encoders:
        named_fields = {name: embedding_count + index for index, name in enumerate(encoder.field_names)}
        field_indices = named_fields | field_indices
        embedding_count += encoder.embedding_count
        group_offset = len(set(groups))
        groups += [group_offset + group for group in encoder.dense_feature_groups]
        if isinstance(encoder, CategoryCodeEncoder):
            code_count = encoder.dense_feature_count
    return Shape(embedding_count, groups, field_indices, code_count)


def expand_static_groups(shape: Shape, encoders: Iterable[Encoder], output_count: int) -> Shape:
    """Return `shape` after the numeric encoding, whose outputs precede the dense features that are not static."""
    is_static = [has_static_features(encoder) for encoder in encoders for _ in range(encoder.dense_feature_count)]
    static_groups = [group for group, flag in zip(shape.groups, is_static, strict=True) if flag]
    remaining_groups = [group for group, flag in zip(shape.groups, is_static, strict=True) if not flag]
    return replace(shape, groups=static_groups * output_count + remaining_groups)


class Network(nn.Module):
    """Maps a batch to one logit per candidate.

    `node_columns`, `match_columns` and `count_columns` are the columns of `samples` that the encoders read: nodes that
    are embedded, nodes that are only compared, and floats.
    """

    def __init__(self, model_spec: ModelSpec, vocabulary_size: int) -> None:
        super().__init__()
        settings = model_spec.model
        head_class = get_head_class(settings)
        encoders = build_encoders(model_spec, vocabulary_size)
        shape = compute_head_shape(encoders.values())
        self._static_encoder_names = [name for name, encoder in encoders.items() if has_static_features(encoder)]
        static_count = sum(encoders[name].dense_feature_count for name in self._static_encoder_names)
        # A head that fits itself to the numbers before training needs them to stay the same during training.
        needs_fixed_numbers = head_class.reads_codes or head_class.prepare is not Head.prepare
        self.numeric_encoding: PiecewiseLinear | None = None
        if settings.numeric_encoding == "piecewise_linear" and static_count and not needs_fixed_numbers:
            self.numeric_encoding = PiecewiseLinear(static_count, settings.numeric_bins, settings.numeric_outputs)
            shape = expand_static_groups(shape, encoders.values(), settings.numeric_outputs)
        # The embedding size can depend on the number of fields, which is known only once the encoders are built.
        dim = head_class.vector_size(settings, shape)
        if dim != settings.dim:
            resized_spec = replace(model_spec, model=settings.model_copy(update={"dim": dim}))
            encoders = build_encoders(resized_spec, vocabulary_size)

        embedded_columns = {"candidate"}
        compared_columns: set[str] = set()
        for encoder in encoders.values():
            (embedded_columns if encoder.needs_embeddings else compared_columns).update(encoder.node_columns)
        self.node_columns = sorted(embedded_columns)
        self.match_columns = sorted(compared_columns - embedded_columns)
        self.count_columns = sorted({column for encoder in encoders.values() for column in encoder.count_columns})

        numeric_attribute_count = sum(model_spec.attributes.values())
        self.embeddings = Embeddings(
            vocabulary_size, dim, numeric_attribute_count, settings.embedding_deviation, model_spec.vector_sizes
        )
        self.encoders = nn.ModuleDict(encoders)
        self.head = head_class(settings, shape)

    @property
    def embedding_tables(self) -> list[Tensor]:
        """The parameters whose gradients are sparse."""
        return [module.weight for module in self.modules() if isinstance(module, nn.Embedding) and module.sparse]

    def forward(self, batch: Batch, attention: AttentionWeights | None = None, bfloat16: bool = False) -> Prediction:
        """Compute the logits. The encoders record their weights in `attention`; `bfloat16` applies only to the head."""
        embeddings, dense_features, encoder_terms = self.encode(batch, attention)
        with torch.autocast(embeddings.device.type, torch.bfloat16, enabled=bfloat16):
            logits = self.head(embeddings, dense_features)
        if logits.shape != batch.candidate_indices.shape:
            raise InputError(
                f"model.head: {type(self.head).__name__} must return one logit per row, with shape "
                f"({len(batch.candidate_indices)},), but returned shape {tuple(logits.shape)}"
            )
        return Prediction(logits.float() + encoder_terms.logits, encoder_terms.loss, encoder_terms.dense_features)

    def encode(self, batch: Batch, attention: AttentionWeights | None = None) -> tuple[Tensor, Tensor, EncoderOutput]:
        """Return the head's `vectors` and `numbers`, and the encoders' summed logits, loss and static features."""
        inputs = self._embed_nodes(batch, attention)
        outputs = [encoder(inputs) for encoder in self.encoders.values()]

        blocks = [block for output in outputs for block in output.embeddings]
        if not blocks:
            blocks = [inputs.nodes.new_zeros(len(batch.candidate_indices), 0, inputs.nodes.shape[1])]
        embeddings = torch.cat(blocks, 1) if len(blocks) > 1 else blocks[0]

        static_blocks: list[Tensor] = []
        remaining_blocks: list[Tensor] = []
        for name, output in zip(self.encoders, outputs, strict=True):
            (static_blocks if name in self._static_encoder_names else remaining_blocks).extend(output.dense_features)
        if self.numeric_encoding:
            dense_blocks = [self.numeric_encoding(torch.cat(static_blocks, 1)), *remaining_blocks]
        else:
            dense_blocks = [block for output in outputs for block in output.dense_features]
        encoder_terms = EncoderOutput(
            dense_features=static_blocks,
            logits=sum(output.logits for output in outputs),
            loss=sum(output.loss for output in outputs),
        )
        return embeddings, torch.cat(dense_blocks, 1), encoder_terms

    @torch.no_grad()
    def compute_static_features(self, batch: Batch) -> list[Tensor]:
        """Return `Prediction.static_features`, without running the head or the encoders that have none."""
        inputs = self._embed_nodes(batch, None)
        return [block for name in self._static_encoder_names for block in self.encoders[name](inputs).dense_features]

    def _embed_nodes(self, batch: Batch, attention: AttentionWeights | None) -> EncoderInput:
        nodes = self.embeddings(batch)
        return EncoderInput(batch, self.embeddings, nodes, gather_rows(nodes, batch.nodes["candidate"]), attention)
