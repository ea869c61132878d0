"""Constants and helpers that both demo scenarios use."""

import numpy as np

LAST_DAY = 20210614


def normalize_weights(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum()


def format_ids(prefix: str, indices: np.ndarray) -> np.ndarray:
    return np.char.add(prefix, indices.astype(str))
