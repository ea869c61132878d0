"""A saved model in the form that is broadcast to Spark executors. It must import nothing that executors lack."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from hopline.features.attributes import NodeAttributes
from hopline.train.model.ranker import Ranker
from hopline.train.model.serialization import SavedModel


@dataclass(frozen=True)
class LazyRanker:
    """The vocabulary bounds a model's size, but attributes have no bound, so each worker reads them from the lake."""

    saved_model: SavedModel
    load_attributes: Callable[[], Mapping[str, NodeAttributes]]

    @cached_property
    def ranker(self) -> Ranker:
        """The ranker, built on first use. A worker keeps a broadcast value from one task to the next."""
        return self.saved_model.build_ranker(self.load_attributes())
