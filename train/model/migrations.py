"""Convert the model specs and weights of formats 1 to 7 to the current model format."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor

from hopline.config.model import ModelSettings
from hopline.schema.relations import RELATIONS
from hopline.train.model_spec import MODEL_FORMAT

# Format 1 supports only this kind of graph context, and it names its encoders by index.
FORMAT_1_CONTEXT = {"context": "sequence", "aggregator": "mean", "fusion": "concat", "time": True, "width": None}
FORMAT_1_WEIGHT_NAMES = {
    "encoders.1.attention.ages": "encoders.sequences.history_pooling.ages",
    "encoders.2.attention.ages": "encoders.sequences.context_pooling.ages",
}
# These values disable the options that format 7 added.
FORMAT_6_OPTIONS = {"counters": False, "trees": False, "numeric_encoding": "none", "cross_attributes": []}


def migrate_model_spec(stored_spec: dict[str, Any]) -> None:
    """Convert the parsed JSON of a model spec to `MODEL_FORMAT`, in place."""
    sample_spec = stored_spec["samples"]
    if stored_spec["format"] == 1:
        stored_spec["model"] |= FORMAT_1_CONTEXT
        sample_spec["settings"]["habits"] = False
    if stored_spec["format"] <= 6:
        stored_spec["model"] |= FORMAT_6_OPTIONS
    if stored_spec["format"] <= 2:
        # These formats have one head, and only built-in relations, which they store without their definitions.
        stored_spec["model"] = ModelSettings(**stored_spec["model"]).apply_preset()
        sample_spec["relations"] = [
            replace(RELATIONS[relation["name"]], **relation) for relation in sample_spec["relations"]
        ]
    if stored_spec["format"] <= 5:
        # These formats do not distinguish `category` from `categories` with `max_categories: 1`.
        stored_spec["list_features"] = [
            f"{source}.{feature}"
            for source, slot_counts in stored_spec["features"].items()
            for feature, slot_count in slot_counts.items()
            if slot_count > 1
        ]
        stored_spec["ignores_tie_order"] = False
    # Format 8 added event types, whose fields default to none.
    stored_spec["format"] = MODEL_FORMAT


def migrate_weights(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return `weights` under the current parameter names."""
    return {FORMAT_1_WEIGHT_NAMES.get(name, name): tensor for name, tensor in weights.items()}
