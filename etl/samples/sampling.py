"""Negative sampling, negative downsampling, and the packing of candidates into fixed-width rows.

Every random draw is a hash of its request's seed, so no result depends on partitioning, row order or other days.
"""

import numpy as np

from hopline.arrays import Columns, enumerate_within_groups, mark_run_starts
from hopline.etl.samples.negative_pools import OWN_WEIGHT_DIVISOR, find_strata

DOWNSAMPLING_SALT = 1


def hash_splitmix64(seeds: np.ndarray, salts: np.ndarray | int) -> np.ndarray:
    """Hash each pair of seed and salt to a uniform 63-bit integer, with the SplitMix64 finalizer."""
    state = seeds.view(np.uint64) + np.atleast_1d(salts).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return ((state ^ state >> np.uint64(31)) >> np.uint64(1)).astype(np.int64)


def sample_negatives(
    request_indices: np.ndarray,
    positive_keys: np.ndarray,
    seeds: np.ndarray,
    pool: Columns,
    negatives_per_positive: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Draw negatives for each request from its stratum of `pool`.

    Args:
        request_indices: For each positive, an index into `seeds`.
        positive_keys: The key of each positive. The pairs of request index and key must be distinct and sorted.
        seeds: The random seed of each request.
        pool: The result of `fit_negative_pool` for the requests' day, sorted by `min_size` and `key`.
        negatives_per_positive: The number of draws per positive, with replacement.

    Returns:
        The request index and the key of each negative.
    """
    boundaries = np.flatnonzero(np.append(mark_run_starts(pool["min_size"]), True))
    strata = find_strata(pool["min_size"][boundaries[:-1]], np.bincount(request_indices)[request_indices])
    negatives = []
    for stratum in np.unique(strata):
        mask, rows = strata == stratum, slice(*boundaries[stratum : stratum + 2])
        keys = pool["key"][rows]
        positive_rows = keys.searchsorted(positive_keys[mask])
        draw_requests, drawn_rows = _draw_rows(
            request_indices[mask], positive_rows, seeds, pool["weight"][rows], negatives_per_positive
        )
        negatives.append(np.stack([draw_requests, keys[drawn_rows]]))
    negative_requests, negative_keys = np.hstack(negatives)
    return negative_requests, negative_keys


def _draw_rows(
    request_indices: np.ndarray,
    positive_rows: np.ndarray,
    seeds: np.ndarray,
    weights: np.ndarray,
    negatives_per_positive: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the request index of each draw, and its index into `weights`.

    This is inverse transform sampling without rejection. Each key occupies an interval of the cumulative weights. A
    draw is taken from that range with the excluded part of each of the request's positives removed, and is then shifted
    past the removed parts that precede it.
    """
    interval_ends = np.cumsum(weights)
    total_weight = interval_ends[-1]
    positive_weights = weights[positive_rows]
    request_offsets = np.searchsorted(request_indices, np.arange(len(seeds) + 1))
    cumulative_excluded = np.append(0, np.cumsum(positive_weights - positive_weights // OWN_WEIGHT_DIVISOR))
    available_weights = total_weight - np.diff(cumulative_excluded[request_offsets])
    draw_counts = np.diff(request_offsets) * negatives_per_positive
    draw_requests = np.repeat(np.arange(len(seeds)), draw_counts)
    draw_salts = enumerate_within_groups(draw_counts) + 1
    draws = hash_splitmix64(seeds[draw_requests], draw_salts) % available_weights[draw_requests]

    # A removal point is the position of a positive's interval in the reduced range of its request.
    excluded_before = cumulative_excluded[:-1] - cumulative_excluded[request_offsets[request_indices]]
    removal_points = interval_ends[positive_rows] - positive_weights - excluded_before
    # The stride gives each request a disjoint range, so one binary search serves all requests.
    stride = total_weight + 1
    next_positives = np.searchsorted(
        request_indices * stride + removal_points, draw_requests * stride + draws, side="right"
    )
    shifted_draws = draws + cumulative_excluded[next_positives] - cumulative_excluded[request_offsets[draw_requests]]
    return draw_requests, np.searchsorted(interval_ends, shifted_draws, side="right")


def downsample_negatives(seeds: np.ndarray, keys: np.ndarray, labels: np.ndarray, keep_fraction: float) -> np.ndarray:
    """Return a mask that selects each negative with probability `keep_fraction`, and every other candidate."""
    draws = hash_splitmix64(hash_splitmix64(seeds, keys), DOWNSAMPLING_SALT)
    return (labels != 0) | (draws < keep_fraction * 2.0**63)


def pack_candidates(
    request_indices: np.ndarray, seeds: np.ndarray, keys: np.ndarray, labels: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Shuffle the candidates of each request, and pack them into as many rows of `width` slots as they need.

    Return the request index of each row, and the candidate indices, of shape (rows, `width`), with -1 as padding.
    """
    # The sort key holds the request index, then 32 random bits, then 2 bits for the label. The label only orders
    # duplicates of one candidate, whose order would otherwise depend on the input order.
    random_bits = hash_splitmix64(seeds[request_indices], keys) >> 31
    order = np.argsort((request_indices << 34) | (random_bits << 2) | (labels + 1), kind="stable")
    request_starts = np.flatnonzero(mark_run_starts(request_indices[order]))
    candidate_counts = np.diff(np.append(request_starts, len(order)))
    slots = enumerate_within_groups(candidate_counts) % width
    is_row_start = slots == 0
    candidate_indices = np.full((is_row_start.sum(), width), -1)
    candidate_indices[np.cumsum(is_row_start) - 1, slots] = order
    return request_indices[candidate_indices[:, 0]], candidate_indices
