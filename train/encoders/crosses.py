"""The pairs of fields that `model.cross_attributes` adds to co-action, the Cartesian product and the wide crosses."""

from dataclasses import dataclass

from torch import Tensor

from hopline.schema.columns import get_sequence_column
from hopline.train.features.batch import Batch
from hopline.train.model_spec import ModelSpec


@dataclass(frozen=True)
class AttributeCross:
    """One attribute of the nodes in `column`, and the candidate's attributes that it is crossed with."""

    column: str  # a history, or `user_key`
    slots: list[int]  # the attribute's indices in `Batch.attribute_rows`
    candidate_slots: list[list[int]]  # the same for each of the candidate's attributes

    @property
    def is_user(self) -> bool:
        """Whether the attribute is the user's, which is also crossed with the candidate's id."""
        return self.column == "user_key"


def list_attribute_crosses(model_spec: ModelSpec) -> list[AttributeCross]:
    """Cross each of the candidate's attributes with itself in the history, and each of the user's with all of them."""
    sample_spec, names = model_spec.samples, model_spec.model.cross_attributes or ()
    locations = [location for location in model_spec.list_feature_locations() if location.namespace in names]
    candidate_slots = [location.indices for location in locations if location.source != "users"]
    crosses = []
    if sample_spec.settings.candidate in sample_spec.history_types:
        history_column = get_sequence_column(sample_spec.settings.candidate)
        crosses += [AttributeCross(history_column, slots, [slots]) for slots in candidate_slots]
    user_slots = [location.indices for location in locations if location.source == "users"]
    return crosses + [AttributeCross("user_key", slots, candidate_slots) for slots in user_slots]


def gather_attribute_rows(batch: Batch, column: str, slots: list[int]) -> Tensor:
    """Return the embedding rows (requests, nodes, slots) of one attribute, whose `slots` are consecutive."""
    return batch.attribute_rows[:, slots[0] : slots[-1] + 1][batch.nodes[column]]
