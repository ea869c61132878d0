import numpy as np
import pandas as pd
import pytest
from scipy.stats import mannwhitneyu

from hopline.arrays import to_columns
from hopline.etl.samples.negative_pools import fit_negative_pool
from hopline.etl.samples.sampling import downsample_negatives, hash_splitmix64, pack_candidates, sample_negatives

KEYS = np.array([-9, -1, 4, 5, 2**62])
POOL = {"min_size": np.ones(5, int), "key": KEYS, "weight": np.array([5, 1, 10, 3, 1]) << 30}


def generate_baskets(item_count, exponent, draw_counts, request_count=1500):
    """Return one row per positive. Each request draws one of `draw_counts` items from a Zipf distribution."""
    rng = np.random.default_rng(0)
    shares = np.arange(1.0, item_count + 1) ** -exponent
    draws = rng.choice(draw_counts, request_count)
    requests = np.arange(request_count).repeat(draws)
    keys = rng.choice(item_count, len(requests), p=shares / shares.sum())
    positives = pd.DataFrame(
        {"request": requests + 1, "key": keys, "count": 1, "draws": draws[requests]}
    ).drop_duplicates()
    return positives.assign(size=positives.groupby("request")["key"].transform("size")).sort_values(["request", "key"])


def sample_basket_negatives(positives, pool_rows):
    seeds = hash_splitmix64(np.arange(positives["request"].max() + 1), 1)
    pool = to_columns(fit_negative_pool(pool_rows))
    requests, keys = sample_negatives(positives["request"].to_numpy(), positives["key"].to_numpy(), seeds, pool, 20)
    negatives = pd.DataFrame({"request": requests, "key": keys})
    return negatives.merge(positives[["request", "draws"]].drop_duplicates())


def compute_popularity_auc(positives, negatives):
    """Return the AUC of ranking by key, which is the rank of an item's popularity."""
    return mannwhitneyu(negatives["key"], positives["key"]).statistic / len(positives) / len(negatives)


@pytest.mark.parametrize(
    ("item_count", "exponent", "draw_counts"),
    [(200, 1, [13]), (200, 2, [13]), (200, 1, [100]), (200, 1, [3, 30]), (8, 1, [1, 12]), (3, 1, [30])],
)
def test_negatives_have_distribution_of_positives_for_each_size(item_count, exponent, draw_counts):
    positives = generate_baskets(item_count, exponent, draw_counts)
    negatives = sample_basket_negatives(positives, positives)

    assert negatives.groupby("request").size().equals(20 * positives.groupby("request").size())
    assert compute_popularity_auc(positives, negatives) == pytest.approx(0.5, abs=0.005)
    for draw_count in draw_counts:  # A model can tell which users have large baskets.
        rows = (rows[rows["draws"] == draw_count] for rows in (positives, negatives))
        assert compute_popularity_auc(*rows) == pytest.approx(0.5, abs=0.02)


def test_negatives_exclude_own_positives_unless_nearly_every_request_has_them():
    positives = generate_baskets(200, 0.7, [5])
    assert sample_basket_negatives(positives, positives).merge(positives).empty
    universal = positives.drop_duplicates("request").assign(key=-1)
    positives = pd.concat([positives, universal]).sort_values(["request", "key"]).eval("size = size + 1")
    assert set(sample_basket_negatives(positives, positives).merge(positives)["key"]) == {-1}


def test_pool_from_sampled_requests_has_every_key_and_stays_balanced():
    positives = generate_baskets(200, 1, [8], request_count=6000)
    sampled = positives.assign(request=positives["request"].where(positives["request"] % 4 == 0, 0))
    pool_rows = sampled.groupby(["size", "key", "request"], as_index=False)["count"].sum()
    negatives = sample_basket_negatives(positives, pool_rows)
    assert set(negatives["key"]) == set(positives["key"])
    assert compute_popularity_auc(positives, negatives) == pytest.approx(0.5, abs=0.01)


def test_pool_does_not_depend_on_row_order():
    positives = generate_baskets(50, 1, [2, 9], request_count=200)
    assert fit_negative_pool(positives.sample(frac=1, random_state=0)).equals(fit_negative_pool(positives))


@pytest.mark.parametrize("positives", [[-9], [2**62], [-1, 4], [-9, 4, 2**62], [-9, -1, 4, 5]])
def test_negatives_follow_weights_without_positives(positives):
    # Request 0 has the positive 5, and request 1 has `positives`.
    positive_requests = np.array([0] + [1] * len(positives))
    request_indices, keys = sample_negatives(
        positive_requests, np.array([5, *positives]), np.array([3, 4]), POOL, 20_000
    )

    assert np.bincount(request_indices).tolist() == [20_000, 20_000 * len(positives)]
    eligible_weights = POOL["weight"] * ~np.isin(KEYS, positives)
    frequencies = (keys[request_indices == 1, None] == KEYS).mean(0)
    assert frequencies == pytest.approx(eligible_weights / eligible_weights.sum(), abs=0.012)
    assert (frequencies[eligible_weights == 0] < 1e-4).all()


def test_negatives_do_not_depend_on_other_requests():
    _, expected_keys = sample_negatives(np.array([0]), np.array([4]), np.array([77]), POOL, 30)
    request_indices, keys = sample_negatives(np.array([0, 0, 1]), np.array([-1, 5, 4]), np.array([1, 77]), POOL, 30)
    assert keys[request_indices == 1].tolist() == expected_keys.tolist()


def test_downsampling_drops_only_negatives():
    rng = np.random.default_rng(0)
    labels = rng.integers(-1, 2, 90_000)  # -1 marks an unlabeled row.
    keep_mask = downsample_negatives(np.arange(90_000) // 10, rng.integers(1, 500, 90_000), labels, 0.25)
    assert keep_mask[labels != 0].all()
    assert keep_mask[labels == 0].mean() == pytest.approx(0.25, abs=0.01)


def test_packing_ignores_labels_and_input_order():
    rng = np.random.default_rng(1)
    request_indices = np.repeat([0, 1, 2], [9, 1, 4])
    keys = np.arange(1, 15)
    seeds = np.array([5, 6, 7])
    layouts = []
    for _ in range(5):
        order = rng.permutation(14)
        row_requests, slots = pack_candidates(request_indices[order], seeds, keys[order], rng.integers(0, 2, 14), 4)
        assert row_requests.tolist() == [0, 0, 0, 1, 2]
        assert sorted(slots[slots >= 0]) == list(range(14))
        layouts.append(np.append(keys[order], 0)[slots].tolist())  # An empty slot is -1, which selects the appended 0.
    assert all(layout == layouts[0] for layout in layouts)
    assert any(row != sorted(row) for row in layouts[0][:2])
