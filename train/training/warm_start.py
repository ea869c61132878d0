"""Warm starts: initialize a ranker from a saved model, with new embedding rows for keys that have become frequent."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional as F

from hopline.config.settings import TrainSettings
from hopline.features.attributes import NodeAttributes
from hopline.train.features.encodings import build_fallback_keys
from hopline.train.features.vocabulary import UNKNOWN_ROW
from hopline.train.model.ranker import Ranker
from hopline.train.model.serialization import SavedModel
from hopline.train.model_spec import ModelSpec
from hopline.train.training.fit_vocabulary import VocabularyFitResult
from hopline.train.training_spec import TrainingSpec


def list_new_days(old_spec: ModelSpec, new_spec: ModelSpec) -> list[int]:
    """Return the training days of `new_spec` that the old model has not trained on, or whose samples have changed."""
    return [day for day, fingerprint in new_spec.learnt.items() if old_spec.learnt.get(day) != fingerprint]


def find_incompatibility(
    start: SavedModel, new_spec: ModelSpec, fit_result: VocabularyFitResult, training_spec: TrainingSpec
) -> str | None:
    """Return the reason why `start` cannot initialize the new model, or None. The text follows "the champion"."""
    old_spec, split, new_keys = start.model_spec, training_spec.split, fit_result.vocabulary.keys
    if not old_spec.learnt:
        return "was saved in a model format that does not support warm starts"
    if not _has_same_definition(old_spec, new_spec):
        return "has different model, sample, graph or feature settings"
    if max(old_spec.learnt) >= split.valid[0] or old_spec.last_day > new_spec.last_day:
        return "has seen the validation days"
    if not list_new_days(old_spec, new_spec):
        return "has already trained on all the training days"
    max_key_count = max(training_spec.config.train.max_vocabulary, len(new_keys))
    if len(np.union1d(start.vocabulary.keys, new_keys)) > max_key_count:
        return "would exceed train.max_vocabulary with the new keys"
    if not split.is_dated:
        return "was trained on a table with no time column"
    return None


def derive_warm_start_settings(settings: TrainSettings) -> TrainSettings:
    """Apply `warm_epochs` and `warm_rate`, so that a few new days do not overwrite what the model has learned."""
    learning_rate = settings.learning_rate * settings.warm_rate
    return settings.model_copy(update={"epochs": settings.warm_epochs, "learning_rate": learning_rate})


def extend_embeddings(
    start: SavedModel, new_spec: ModelSpec, fit_result: VocabularyFitResult, attributes: Mapping[str, NodeAttributes]
) -> Ranker:
    """Build a ranker with a copy of the weights of `start`, and one more embedding row for each new key.

    Existing keys keep their rows, and numeric features keep their scaling. A new row is initialized from the row that
    `start` uses for its key: the fallback row of its feature, or else the unknown row.
    """
    old_vocabulary, new_vocabulary = start.vocabulary, fit_result.vocabulary
    old_keys = np.append(old_vocabulary.keys, old_vocabulary.aliases[0])
    added_keys = np.setdiff1d(new_vocabulary.keys, old_keys)
    added_aliases = new_vocabulary.aliases[:, ~np.isin(new_vocabulary.aliases[0], old_keys)]
    fallback_rows = np.full(len(added_keys), UNKNOWN_ROW)
    for namespace, feature_keys in fit_result.keys_by_feature.items():
        fallback_keys = build_fallback_keys([namespace])
        fallback_rows[np.isin(added_keys, feature_keys)] = old_vocabulary.get_fallback_rows(fallback_keys)
    vocabulary = replace(
        old_vocabulary,
        keys=np.append(old_vocabulary.keys, added_keys),
        aliases=np.hstack([old_vocabulary.aliases, added_aliases]),
        hashed_keys=new_vocabulary.hashed_keys,
        mean_terms=new_vocabulary.mean_terms,
    )
    ranker = Ranker(new_spec, vocabulary, attributes)

    weights = dict(start.weights)
    accumulators = dict(start.adagrad_accumulators)
    for name, parameter in ranker.network.named_parameters():
        if parameter.shape != weights[name].shape:  # only a table with one row per key changes its shape
            weights[name] = torch.cat([weights[name], weights[name][fallback_rows]])
            if name in accumulators:
                accumulators[name] = F.pad(accumulators[name], (0, len(added_keys)))
    ranker.network.load_state_dict(weights)
    ranker.adagrad_accumulators = accumulators
    return ranker


def _has_same_definition(old_spec: ModelSpec, new_spec: ModelSpec) -> bool:
    """Return whether the specs are equal apart from the fields that describe the training data or its parsing."""
    old_definition, new_definition = (
        replace(
            spec, last_day=0, learnt={}, list_features=[], category_separator="", timezone=None, ignores_tie_order=True
        )
        for spec in (old_spec, new_spec)
    )
    # Dictionary equality ignores the order of the features, which determines the layout of the weights.
    return old_definition == new_definition and repr(old_spec.features) == repr(new_spec.features)
