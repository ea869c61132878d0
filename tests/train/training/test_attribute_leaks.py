from dataclasses import replace

import numpy as np
import pytest

from hopline.config.loader import override_settings
from hopline.errors import InputError
from hopline.train.data.attributes import read_attributes
from hopline.train.training import attribute_leaks
from hopline.train.training.attribute_leaks import compute_node_moments, find_leaking_features
from hopline.train.training.run import TrainingRun
from tests.support.signals import TRAIN_DAY, VALID_DAY, make_training_spec, plant_older_query_signal
from tests.support.tables import write_snapshot


def simulate_items(seed, item_count=400, row_count=20_000, exponent=0.0, quality_scale=0.0, base_logit=-1.4):
    """Return the moments of the items, their honest features, and the features that were computed from the labels."""
    rng = np.random.default_rng(seed)
    shares = np.arange(1.0, item_count + 1) ** -exponent
    quality = rng.normal(size=item_count)
    probabilities = 1 / (1 + np.exp(-base_logit - quality_scale * quality))
    items = rng.choice(item_count, row_count, p=shares / shares.sum())
    labels = (rng.random(row_count) < probabilities[items]).astype(int)
    nodes = compute_node_moments(items, np.ones_like(labels), labels)
    keys, counts, clicks = nodes.index.to_numpy(), nodes["counts"].to_numpy(float), nodes["clicks"].to_numpy(float)
    honest = {
        "quality": quality[keys],
        "true_rate": probabilities[keys],
        "expected_clicks": probabilities[keys] * counts,
        "impressions": counts,
        "price": np.where(keys % 7, rng.lognormal(3, 2, len(keys)), np.nan),
        "constant": np.ones(len(keys)),
        "brand": keys % 30,
        "title": keys,
    }
    leaking = {
        "total_clicks": clicks,
        "click_rate": (clicks / counts).round(3),
        "log_clicks": np.log1p(clicks),
        "clicks_with_other_days": clicks + rng.binomial(counts.astype(int) // 2, probabilities[keys]),
        "clicks_as_category": clicks.astype(int),
    }
    return nodes, honest, leaking


@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"quality_scale": 1},
        {"exponent": 1, "quality_scale": 1},
        {"item_count": 5000},
        {"item_count": 2000, "base_logit": -4},
    ],
    ids=str,
)
def test_only_features_computed_from_labels_leak(shape):
    nodes, honest, leaking = simulate_items(0, **shape)
    assert find_leaking_features(nodes, honest | leaking) == list(leaking)


def test_regular_counts_are_no_leak():
    """Each user clicks exactly one candidate of each page, or each item is sold exactly once."""
    rng = np.random.default_rng(0)
    nodes = rng.integers(0, 500, 5000)
    page_sizes = rng.integers(4, 12, 500)
    users = compute_node_moments(nodes, page_sizes[nodes], np.ones_like(nodes))
    assert find_leaking_features(users, {"page_size": page_sizes[users.index].astype(float)}) == []
    is_first = np.isin(np.arange(5000), np.unique(nodes, return_index=True)[1])
    items = compute_node_moments(nodes, np.ones_like(nodes), is_first.astype(int))
    assert find_leaking_features(items, {"price": rng.random(len(items))}) == []


@pytest.mark.parametrize(("table", "key_column"), [("items", "candidate"), ("users", "user_key")])
def test_training_refuses_undated_total_clicks_by_name(tmp_path, monkeypatch, table, key_column):
    monkeypatch.setattr(attribute_leaks, "MAX_NODE_COUNT", 100)
    rng, keys = np.random.default_rng(0), np.arange(1, 201)
    samples = {
        day: {
            "user_key": rng.choice(keys, 500),
            "time": np.arange(500),
            "candidate": rng.choice(keys, (500, 4)),
            "label": rng.integers(0, 2, (500, 4)),
        }
        for day in (TRAIN_DAY, VALID_DAY)
    }
    clicks = sum(
        np.bincount(np.broadcast_to(rows[key_column].reshape(500, -1), (500, 4)).ravel(), rows["label"].ravel(), 201)
        for rows in samples.values()
    )
    attributes = {
        "key": keys,
        "time": np.zeros(200, "datetime64[us]"),
        "categories": keys[:, None] % 5,
        "numbers": np.stack([rng.random(200), clicks[keys]], 1),
    }
    features = {"brand": "category", "price": "number", "total_clicks": "number"}
    spec = make_training_spec(tmp_path, plant_older_query_signal)
    config = override_settings(spec.config, {f"sources.{table}": {"path": "unused", "features": features}})
    snapshots = {
        "samples": write_snapshot(tmp_path, "samples", samples),
        table: write_snapshot(tmp_path, table, {0: attributes}),
    }
    spec = replace(spec, config=config, snapshots=snapshots)
    with pytest.raises(InputError, match=f"sources.{table}.features: 'total_clicks' matches"):
        TrainingRun(spec)

    # Once dated rows replace the undated ones, no impression uses the leaking values.
    snapshots[table] = write_snapshot(tmp_path, table, {0: attributes, 20210101: attributes})
    attribute_leaks.reject_leaking_attributes(spec, read_attributes(config, snapshots, VALID_DAY))
