import numpy as np
import pytest

from hopline.features.ranks import rank_within_requests
from tests.reference.counters import compute_rank


@pytest.mark.parametrize("seed", range(3))
def test_ranks_match_reference(seed):
    rng = np.random.default_rng(seed)
    values = rng.choice([np.nan, -1e30, -2.5, -1e-30, -0.0, 0.0, 0.1, 0.1 + 1e-12, 3, 1e30], (200, 3))
    request_indices = rng.choice([0, 1, 2, 5, 40, 41], len(values))
    expected = [
        [compute_rank(column[row], column[request_indices == request_index]) for column in values.T]
        for row, request_index in enumerate(request_indices)
    ]
    assert rank_within_requests(values, request_indices) == pytest.approx(np.array(expected))


def test_no_candidates_have_no_ranks():
    assert rank_within_requests(np.zeros((0, 2)), np.zeros(0, np.int64)).shape == (0, 2)
