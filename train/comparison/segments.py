"""Segment the holdout candidates by how often they or their feature values occur in training, and by history length."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hopline.lookup import Lookup
from hopline.schema.keys import PADDING
from hopline.train.evaluation.metrics import ScoredCandidates
from hopline.train.training.fit_vocabulary import count_candidates
from hopline.train.training.streaming_statistics import FrequencyCounter
from hopline.train.training_spec import TrainingSpec

# The thresholds are quantiles, so that they suit a log of any size.
RARE_CANDIDATE_QUANTILE = 0.25
SHORT_HISTORY_QUANTILE = 0.5
MIN_THRESHOLD = 2


@dataclass(frozen=True)
class Segment:
    title: str
    rule: str
    mask: np.ndarray  # one boolean for each holdout candidate


def build_segments(spec: TrainingSpec, holdout: ScoredCandidates) -> dict[str, Segment]:
    """Return the segments by name. A table has none unless it has a categorical feature."""
    if spec.sample_spec.is_table:
        if not spec.sample_spec.category_slots:
            return {}
        return _build_frequency_segments(_count_rarest_values(spec, holdout), "values", "rarest value ")
    dataset = spec.open_dataset(spec.split.train)
    counts = count_candidates(dataset, spec.sample_spec, spec.config.train.max_vocabulary)
    segments = _build_frequency_segments(counts[holdout.candidates["candidate"]], "candidates")
    return segments | _build_history_segments(holdout.candidates["history_length"])


def _build_frequency_segments(training_counts: np.ndarray, noun: str, rule_prefix: str = "") -> dict[str, Segment]:
    common_count = _compute_threshold(training_counts, RARE_CANDIDATE_QUANTILE)
    is_common = training_counts >= common_count
    is_rare = (training_counts > 0) & ~is_common
    return {
        "new": Segment(f"new {noun}", f"{rule_prefix}never seen in training", training_counts == 0),
        "rare": Segment(f"rare {noun}", f"{rule_prefix}seen fewer than {common_count:,} times", is_rare),
        "common": Segment(f"common {noun}", f"{rule_prefix}seen {common_count:,} times or more", is_common),
    }


def _build_history_segments(history_lengths: np.ndarray) -> dict[str, Segment]:
    long_length = _compute_threshold(history_lengths, SHORT_HISTORY_QUANTILE)
    is_short = (history_lengths > 0) & (history_lengths < long_length)
    return {
        "no_history": Segment("no history", "both histories empty", history_lengths == 0),
        "short_history": Segment("short history", f"fewer than {long_length} positions", is_short),
        "long_history": Segment("long history", f"{long_length} positions or more", history_lengths >= long_length),
    }


def _count_rarest_values(spec: TrainingSpec, holdout: ScoredCandidates) -> np.ndarray:
    """Return how often the rarest category value of each holdout row of a table occurs in the labeled training rows.

    A missing value counts as present in every training row.
    """
    train_dataset = spec.open_dataset(spec.split.train)
    counter = FrequencyCounter(spec.config.train.max_vocabulary)
    for chunk in train_dataset.iter_chunks(["categories"]):
        counter.add(chunk["categories"][chunk["candidate"][:, 0] != PADDING])
    totals = counter.get_totals()
    value_counts = Lookup(np.append(PADDING, totals.index), np.append(train_dataset.row_count, totals))

    sampled_keys = pd.unique(holdout.candidates["user_key"])
    sampled_rows = Lookup(sampled_keys, sampled_keys)
    frames = []
    for chunk in spec.open_dataset(spec.split.holdout).iter_chunks(["user_key", "categories"]):
        mask = (chunk["candidate"][:, 0] != PADDING) & sampled_rows.contains(chunk["user_key"])
        rows = {"user_key": chunk["user_key"][mask], "label": chunk["label"][mask, 0]}
        frames.append(pd.DataFrame(rows | {"count": value_counts[chunk["categories"][mask]].min(1)}))
    counts = pd.concat(frames)
    # `score_holdout` applies the same stable sort to the same rows.
    return counts["count"].to_numpy()[np.lexsort([counts[name] for name in holdout.key_columns])]


def _compute_threshold(counts: np.ndarray, quantile: float) -> int:
    """Return the `quantile` of the positive `counts`, but at least `MIN_THRESHOLD`."""
    if not counts.any():
        return MIN_THRESHOLD
    return max(MIN_THRESHOLD, int(np.quantile(counts[counts > 0], quantile)))
