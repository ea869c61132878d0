"""Save and load a model. Its files hold only JSON and arrays, so loading them does not execute code."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import Tensor

from hopline.errors import InputError
from hopline.features.attributes import NodeAttributes
from hopline.train.features.vocabulary import Vocabulary
from hopline.train.model.blend import Blend
from hopline.train.model.migrations import migrate_model_spec, migrate_weights
from hopline.train.model.ranker import Ranker
from hopline.train.model_spec import MODEL_FORMAT, ModelSpec

MODEL_SPEC_FILE = "blueprint.json"
VOCABULARY_FILE = "vocabulary.npz"
WEIGHTS_FILE = "weights.pt"
ADAGRAD_ACCUMULATORS_FILE = "squares.pt"  # absent before format 4
BLEND_PREFIX = "blend."  # The blend is in the weights file, whose digest identifies the model's scores.


@dataclass(frozen=True)
class SavedModel:
    """The trained state of a ranker, on the CPU. It can be pickled, for example to send it to Spark executors."""

    model_spec: ModelSpec
    vocabulary: Vocabulary
    weights: Mapping[str, Tensor]  # the network's state dict
    adagrad_accumulators: Mapping[str, Tensor]  # by the parameter name of each embedding table
    blend: Blend

    @classmethod
    def from_ranker(cls, ranker: Ranker) -> "SavedModel":
        """Return the state of `ranker`. Tensors that are already on the CPU are shared with it, not copied."""
        weights = _move_to_cpu(ranker.network.state_dict())
        accumulators = _move_to_cpu(ranker.adagrad_accumulators)
        return cls(ranker.model_spec, ranker.vocabulary, weights, accumulators, ranker.blend)

    def build_ranker(self, attributes: Mapping[str, NodeAttributes]) -> Ranker:
        """Build a ranker that reads the sources in `model_spec.attributes` from `attributes` and ignores the rest.

        The ranker shares the tensors in `weights`, so that the process holds only one copy of them.
        """
        ranker = Ranker(self.model_spec, self.vocabulary, attributes)
        ranker.network.load_state_dict(self.weights, assign=True)
        ranker.adagrad_accumulators = dict(self.adagrad_accumulators)
        ranker.blend = self.blend
        return ranker


def save_ranker(ranker: Ranker, directory: Path) -> None:
    """Write the model files of `ranker` to `directory`, which must exist. Node attributes are not included."""
    model = SavedModel.from_ranker(ranker)
    vocabulary_arrays = {field.name: getattr(model.vocabulary, field.name) for field in fields(Vocabulary)}
    (directory / MODEL_SPEC_FILE).write_bytes(TypeAdapter(ModelSpec).dump_json(model.model_spec, indent=2))
    np.savez(directory / VOCABULARY_FILE, **vocabulary_arrays)
    blend_tensors = {BLEND_PREFIX + name: tensor for name, tensor in model.blend.to_tensors().items()}
    torch.save({**model.weights, **blend_tensors}, directory / WEIGHTS_FILE)
    torch.save(model.adagrad_accumulators, directory / ADAGRAD_ACCUMULATORS_FILE)


def load_model_spec(directory: Path) -> ModelSpec:
    """Read the model spec in `directory`, without the weights, and convert it to the current format."""
    stored_spec = json.loads((directory / MODEL_SPEC_FILE).read_bytes())
    if stored_spec["format"] > MODEL_FORMAT:
        raise InputError(
            f"this model was written by a later hopline: it has format {stored_spec['format']}, and this version "
            f"reads formats up to {MODEL_FORMAT}; upgrade hopline to load it"
        )
    migrate_model_spec(stored_spec)
    return TypeAdapter(ModelSpec).validate_python(stored_spec)


def load_saved_model(directory: Path) -> SavedModel:
    """Read the model files in `directory`, and convert them to the current format."""
    accumulators_file = directory / ADAGRAD_ACCUMULATORS_FILE
    model_spec = load_model_spec(directory)
    weights = migrate_weights(torch.load(directory / WEIGHTS_FILE, weights_only=True))
    blend_names = [name for name in weights if name.startswith(BLEND_PREFIX)]
    blend = Blend.from_tensors({name.removeprefix(BLEND_PREFIX): weights.pop(name) for name in blend_names})
    return SavedModel(
        model_spec,
        Vocabulary(**np.load(directory / VOCABULARY_FILE)),
        weights,
        torch.load(accumulators_file, weights_only=True) if accumulators_file.exists() else {},
        blend,
    )


def _move_to_cpu(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.cpu() for name, tensor in tensors.items()}
