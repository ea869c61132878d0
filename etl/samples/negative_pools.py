"""Fit the distributions from which a day's requests sample their negatives.

Requests are stratified by size, which is their number of positives. Within a stratum, a request draws each key in
proportion to the key's `weight`, which is divided by `OWN_WEIGHT_DIVISOR` if the key is one of its own positives. The
weights are fitted so that a key's expected number of negatives is proportional to its `count` of positives. Positives
and negatives then have the same distribution over keys, for each request size.
"""

import numpy as np
import pandas as pd
import pyarrow as pa

POOL_SCHEMA = pa.schema(dict.fromkeys(("min_size", "key", "count", "weight"), pa.int64()))
# A finite divisor guarantees a solution. A key that is in nearly every request needs more negatives than the remaining
# requests have, so its weight grows until its own requests draw it too.
OWN_WEIGHT_DIVISOR = 1_000_000
TOTAL_WEIGHT = 1 << 40  # of one stratum; it leaves 23 bits of an int64 for a request index
MIN_STRATUM_REQUEST_COUNT = 30
STRATUM_SIZE_RATIO = 1.25  # A request that is this much larger than a stratum's median starts the next stratum.
TOLERANCE = 1e-3  # the share of a stratum's negatives that may have another key than their positives
MAX_ITERATION_COUNT = 500


def fit_negative_pool(positives: pd.DataFrame) -> pa.Table:
    """Return one day's pool, with `POOL_SCHEMA`. The result does not depend on the order of `positives`.

    `positives` has the columns `size`, `key`, `request` and `count`. A row with a nonzero `request` is one positive of
    that request. On a large day those requests are a sample, and the other rows count the remaining positives.
    """
    positives = positives.sort_values(["request", "key"])
    min_sizes = _choose_min_sizes(positives[positives["request"] != 0].drop_duplicates("request")["size"])
    strata = []
    for min_size, rows in positives.groupby(min_sizes[find_strata(min_sizes, positives["size"].to_numpy())]):
        keys, key_indices = np.unique(rows["key"], return_inverse=True)
        counts = np.bincount(key_indices, rows["count"])
        is_sampled = rows["request"].to_numpy() != 0
        weights = _fit_weights(counts, pd.factorize(rows["request"][is_sampled])[0], key_indices[is_sampled])
        columns = [np.full(len(keys), min_size), keys, counts, np.ceil(weights * TOTAL_WEIGHT)]
        strata.append(pa.table(columns, schema=POOL_SCHEMA))
    return pa.concat_tables(strata)


def find_strata(min_sizes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return, for each request size, the index of its stratum in the ascending `min_sizes`."""
    return min_sizes.searchsorted(sizes, "right") - 1


def _choose_min_sizes(request_sizes: pd.Series) -> np.ndarray:
    """Return the smallest size of each stratum. Every stratum has enough requests, unless there is only one."""
    sizes, start = np.sort(request_sizes), 0
    min_sizes = [1]
    for size, end in zip(*np.unique(sizes, return_index=True), strict=True):
        has_enough_requests = min(end - start, len(sizes) - end) >= MIN_STRATUM_REQUEST_COUNT
        if has_enough_requests and size >= STRATUM_SIZE_RATIO * sizes[(start + end) // 2]:
            min_sizes.append(size)
            start = end
    return np.array(min_sizes)


def _fit_weights(counts: np.ndarray, request_indices: np.ndarray, key_indices: np.ndarray) -> np.ndarray:
    """Return weights that sum to 1, by iterative proportional fitting. The indices have one element per positive."""
    weights = target_shares = counts / counts.sum()
    request_shares = np.bincount(request_indices) / len(request_indices)
    excluded_fraction = 1 - 1 / OWN_WEIGHT_DIVISOR
    for _ in range(MAX_ITERATION_COUNT if len(request_indices) else 0):
        # A request's scale converts a weight to the share of all negatives that the request draws with that key.
        scales = request_shares / (1 - excluded_fraction * np.bincount(request_indices, weights[key_indices]))
        key_scales = scales.sum() - excluded_fraction * np.bincount(key_indices, scales[request_indices], len(counts))
        if np.abs(weights * key_scales - target_shares).sum() / 2 < TOLERANCE:
            break
        weights = target_shares / key_scales
        weights /= weights.sum()
    return weights
