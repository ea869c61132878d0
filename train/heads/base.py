"""The base classes of heads, which map the encoders' output to logits. docs/heads.md describes each built-in head.

In tensor shapes, `rows` is the number of candidates in a batch, excluding padding, and `dim` is `Head.vector_size`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hopline.config.base import Section
from hopline.config.model import ModelSettings
from hopline.errors import InputError
from hopline.train.layers.linear import LinearTerms


@dataclass(frozen=True)
class Shape:
    """The layout of the encoders' output, from which a head sizes its layers.

    Each vector is a field, and each group of numeric features forms one more field.

    Attributes:
        vectors: The number of embedding vectors per row.
        groups: The group index of each numeric feature, starting at 0.
        names: The index of each named vector, such as `candidate` or a categorical feature.
        codes: How many of the last numeric features are vocabulary indices. It is 0 unless the head sets
            `reads_codes`.
    """

    vectors: int
    groups: Sequence[int]
    names: Mapping[str, int] = field(default_factory=dict)
    codes: int = 0

    @property
    def numbers(self) -> int:
        """The number of numeric features per row."""
        return len(self.groups)

    @property
    def fields(self) -> int:
        """The number of fields per row: `vectors` plus the number of groups."""
        return self.vectors + len(set(self.groups))


class Head(nn.Module):
    """The base class of all heads. A direct subclass implements `forward`, and reads the numeric features directly.

    In `eval` mode, a row's logit must not depend on the other rows in the batch.

    Attributes:
        Options: A subclass of `Section` that declares the keys of `model.options`. By default there are none.
        options: The validated instance of `Options`.
        starts_from: The name of a head that pretrains the encoders and embeddings, or None.
        reads_codes: Whether the vocabulary indices of ids and categories are appended to `numbers`, as trees require.
        packages: The distributions that the head needs for serving, in addition to hopline's dependencies.
    """

    Options: ClassVar[type[Section]] = Section
    starts_from: ClassVar[str | None] = None
    reads_codes: ClassVar[bool] = False
    packages: ClassVar[Sequence[str]] = ()

    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        """Validate `settings.options`, and store the result in `self.options`.

        Args:
            settings: The `model` section of the configuration, with its preset applied.
            shape: The layout of the encoders' output.

        Raises:
            pydantic.ValidationError: If `settings.options` does not match `Options`. Commands check the options
                before they build a head, and raise `InputError` instead.
        """
        super().__init__()
        self.options: Any = self.Options.model_validate(settings.options)

    @staticmethod
    def vector_size(settings: ModelSettings, shape: Shape) -> int:
        """Return the size of the vectors that the encoders must produce for this head.

        Args:
            settings: The `model` section of the configuration, with its preset applied.
            shape: The layout of the encoders' output.

        Returns:
            `settings.dim` by default. A field-aware head returns a multiple of it.
        """
        return settings.dim

    def prepare(self, batches: Iterable[tuple[Tensor, Tensor]], seed: int) -> None:
        """Fit anything that gradient descent does not train, before the first epoch. By default, do nothing.

        This hook is skipped in a warm start and when training resumes from a checkpoint. If a subclass overrides
        it, `model.numeric_encoding` is ignored, so that `numbers` has the same meaning here and in `forward`.

        Args:
            batches: The shuffled training rows, as pairs of `numbers` with shape (rows, shape.numbers) and labels with
                shape (rows,).
            seed: The random seed of the training run.
        """

    def forward(self, vectors: Tensor, numbers: Tensor) -> Tensor:
        """Compute one logit per row.

        Args:
            vectors: The encoders' embeddings, with shape (rows, shape.vectors, dim).
            numbers: The encoders' numeric features, with shape (rows, shape.numbers).

        Returns:
            The logits, with shape (rows,). The network raises `InputError` for any other shape.

        Raises:
            NotImplementedError: If the subclass does not override this method.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement forward(vectors, numbers)")


class FieldHead(Head):
    """A head that projects each group of numeric features into a field. A subclass implements `logits`.

    Unless `model.wide` is `none`, a linear term of the numeric features is added to the subclass's logits.
    """

    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        """Create the projection and the linear term of the numeric features.

        Args:
            settings: The `model` section of the configuration, with its preset applied.
            shape: The layout of the encoders' output.

        Raises:
            InputError: If `shape` has fewer than two fields.
        """
        super().__init__(settings, shape)
        if shape.fields < 2:
            raise InputError(
                f"the head {settings.head} needs at least two fields to cross, but there is only one; "
                "add a feature, or use the head lr"
            )
        dim = self.vector_size(settings, shape)
        self.number_vectors = nn.Parameter(torch.randn(shape.numbers, 1, dim) * settings.embedding_deviation)
        one_hot_groups = torch.eye(shape.fields - shape.vectors)[list(shape.groups)]
        self.number_groups = nn.Buffer(one_hot_groups[..., None], persistent=False)
        self.number_terms = LinearTerms(shape.numbers) if settings.wide != "none" and shape.numbers else None

    def forward(self, vectors: Tensor, numbers: Tensor) -> Tensor:
        """Append the numeric fields to `vectors`, call `logits`, and add the linear term.

        Args:
            vectors: The encoders' embeddings, with shape (rows, shape.vectors, dim).
            numbers: The encoders' numeric features, with shape (rows, shape.numbers).

        Returns:
            The logits, with shape (rows,).
        """
        fields = vectors
        if numbers.shape[1]:
            projection = self.number_vectors * self.number_groups  # (numbers, groups, dim)
            numeric_fields = F.linear(numbers, projection.flatten(1).T).unflatten(1, projection.shape[1:])
            fields = torch.cat([vectors, numeric_fields], 1)
        return self.logits(fields) + (self.number_terms(numbers) if self.number_terms else 0)

    def logits(self, fields: Tensor) -> Tensor:
        """Compute one logit per row from its fields.

        Args:
            fields: The encoders' embeddings followed by the numeric fields, with shape (rows, shape.fields, dim).

        Returns:
            The logits, with shape (rows,).

        Raises:
            NotImplementedError: If the subclass does not override this method.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement logits(fields)")
