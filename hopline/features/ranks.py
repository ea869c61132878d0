"""The rank of each candidate's value among the candidates of its request."""

import numpy as np

from hopline.arrays import mark_run_starts


def rank_within_requests(values: np.ndarray, request_indices: np.ndarray) -> np.ndarray:
    """Return, for (candidates, columns) `values`, the fraction of the request's values in the column that are lower.

    An equal value counts half, and so does the value itself, so the mean of a request is 0.5. Values are compared as
    float32. NaN is lower than every number.
    """
    sizes = np.bincount(request_indices)
    request_starts, request_sizes = (sizes.cumsum() - sizes)[request_indices], sizes[request_indices]
    with np.errstate(over="ignore"):
        columns = np.where(np.isnan(values), -np.inf, values).astype(np.float32).T + np.float32(0)  # -0.0 becomes 0.0
    ranks = np.empty(columns.shape, np.float32)
    for column, column_ranks in zip(columns, ranks, strict=True):
        # These integers have the order of the floats, so one sort orders by request and then by value.
        bits = np.ascontiguousarray(column).view(np.int32)
        sort_keys = (request_indices << 32) + (bits ^ (bits >> 31 & 0x7FFFFFFF))
        order = np.argsort(sort_keys, kind="stable")
        run_bounds = np.flatnonzero(np.append(mark_run_starts(sort_keys[order]), True))
        column_ranks[order] = (run_bounds[:-1] + run_bounds[1:]).repeat(np.diff(run_bounds)) / 2 - request_starts[order]
    return (ranks / request_sizes.astype(np.float32)).T
