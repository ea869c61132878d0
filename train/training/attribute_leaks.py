"""Refuse an undated attribute that was computed from the labels, such as an item's total clicks.

Whatever an honest feature says about a node's click probability, the node's click count still varies by chance. The
differences between the node's own requests measure that noise. A feature that predicts the counts more exactly than the
noise allows has seen the labels.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from hopline.arrays import Columns, mark_run_starts
from hopline.config.sources import FeatureSource
from hopline.errors import InputError
from hopline.features.attributes import NodeAttributes
from hopline.schema.keys import PADDING
from hopline.schema.tables import ATTRIBUTE_TABLES
from hopline.train.training_spec import TrainingSpec

MAX_NODE_COUNT = 50_000  # The nodes with the smallest keys are kept, which are a random sample.
MAX_BIN_COUNT = 20
NODES_PER_BIN = 40
MAX_DISPERSION = 0.8  # An honest feature has an expected dispersion of at least 1.
MIN_LOG_LIKELIHOOD_RATIO = 14  # chance exceeds it with a probability below 1e-6


def reject_leaking_attributes(training_spec: TrainingSpec, attributes: Mapping[str, NodeAttributes]) -> None:
    """Raise `InputError` if an undated feature in `attributes` predicts the labels better than chance allows."""
    sample_spec, split = training_spec.sample_spec, training_spec.split
    if sample_spec.sampled_negatives:  # Every node then has the same expected share of positives.
        return
    key_columns = {sample_spec.context: "context", sample_spec.settings.candidate: "candidate", "user": "user_key"}
    dataset = training_spec.open_dataset([*split.train, *split.valid])
    for table, versions in attributes.items():
        key_column = key_columns.get(ATTRIBUTE_TABLES[table])
        if not key_column or versions.days.all():
            continue
        columns = [] if key_column == "candidate" else [key_column, "user_key", "time"]
        nodes = _sum_node_moments(dataset.iter_chunks(columns), key_column, versions)
        values = _gather_undated_features(
            getattr(training_spec.config.sources, table), versions, nodes.index.to_numpy()
        )
        if names := find_leaking_features(nodes, values):
            raise InputError(
                f"sources.{table}.features: {', '.join(map(repr, names))} matches each {ATTRIBUTE_TABLES[table]}'s "
                "clicks more exactly than chance allows, so it was computed from the labels; remove it, or add a "
                "'time' column that says when each value was known"
            )


def compute_node_moments(keys: np.ndarray, counts: np.ndarray, clicks: np.ndarray) -> pd.DataFrame:
    """Sum the moments of independent observations by node. Each has `clicks` among `counts` impressions."""
    moments = {"observations": 1, "counts": counts, "clicks": clicks}
    moments |= {"counts_squared": counts**2, "clicks_squared": clicks**2, "products": counts * clicks}
    return pd.DataFrame(moments).groupby(keys).sum()


def find_leaking_features(nodes: pd.DataFrame, values: Mapping[str, np.ndarray]) -> list[str]:
    """Return the features that leave less variance in the click counts of `nodes` than their noise.

    `nodes` is a sum of results of `compute_node_moments`. `values` has one value per node for each feature: floats for
    a number, and integer keys for a category.
    """
    leaking = []
    for name, feature in values.items():
        mask = (nodes["observations"].to_numpy() > 1) & ~np.isnan(feature)
        if not nodes["clicks"][mask].any():
            continue
        known_nodes, feature = nodes[mask], feature[mask]
        constant = np.zeros(len(feature))
        if feature.dtype.kind == "f":
            dispersion, degrees_of_freedom = _compute_dispersion(known_nodes, _bin_by_rank(feature), feature)
        else:
            dispersion, degrees_of_freedom = _compute_dispersion(known_nodes, feature, constant)
        # Counts can be regular without any feature, as when each item is sold exactly once.
        baseline, _ = _compute_dispersion(known_nodes, _bin_by_rank(known_nodes["counts"].to_numpy()), constant)
        ratio = max(dispersion, 1e-3) / max(min(baseline, 1), 1e-3)
        # This is the Chernoff bound on the lower tail of the chi-squared distribution.
        if ratio < MAX_DISPERSION and degrees_of_freedom / 2 * (ratio - 1 - np.log(ratio)) > MIN_LOG_LIKELIHOOD_RATIO:
            leaking.append(name)
    return leaking


def _sum_node_moments(chunks: Iterator[Columns], key_column: str, versions: NodeAttributes) -> pd.DataFrame:
    """Sum the moments of the impressions that use the undated version of the node in `key_column`."""
    version_days = replace(versions, categories=versions.days[:, None], numbers=versions.numbers[:, :0])
    nodes = compute_node_moments(*np.zeros((3, 0), np.int64))
    for chunk in chunks:
        is_labeled = chunk["candidate"] != PADDING
        keys, counts, clicks = chunk[key_column].ravel(), is_labeled.astype(np.int64), chunk["label"] * is_labeled
        if key_column == "candidate":
            counts, clicks = counts.ravel(), clicks.ravel()
        else:
            # The labels of one request can depend on each other, so its adjacent rows are one observation.
            starts = np.flatnonzero(mark_run_starts(keys, chunk["user_key"], chunk["time"]))
            keys, counts, clicks = (
                keys[starts],
                *(np.add.reduceat(matrix.sum(1), starts) for matrix in (counts, clicks)),
            )
        mask = (counts > 0) & (keys != PADDING)
        if len(nodes) == MAX_NODE_COUNT:
            mask &= keys <= nodes.index[-1]
        moments = compute_node_moments(keys[mask], counts[mask], clicks[mask])
        days, _ = version_days.gather(moments.index.to_numpy(), chunk["date"][0])
        nodes = pd.concat([nodes, moments[days[:, 0] == 0]]).groupby(level=0).sum().head(MAX_NODE_COUNT)
    return nodes


def _gather_undated_features(source: FeatureSource, versions: NodeAttributes, keys: np.ndarray) -> Columns:
    """Return the undated values of each number and each single category. Only the day 0 precedes the day 1."""
    categories, numbers = versions.gather(keys, 1)
    values = dict(zip(source.list_numeric_features(), numbers.T, strict=True))
    slot_counts = source.get_category_slots()
    for (name, slot_count), end in zip(slot_counts.items(), np.cumsum([*slot_counts.values()]), strict=True):
        if slot_count == 1:
            values[name] = categories[:, end - 1]
    return values


def _bin_by_rank(values: np.ndarray) -> np.ndarray:
    """Return the quantile bin of each value. Equal values share a bin."""
    bin_count = np.clip(len(values) // NODES_PER_BIN, 1, MAX_BIN_COUNT)
    return np.sort(values).searchsorted(values) * bin_count // len(values)


def _compute_dispersion(nodes: pd.DataFrame, groups: np.ndarray, feature: np.ndarray) -> tuple[float, float]:
    """Return the ratio of the click counts' residual variance to their noise, and its degrees of freedom.

    Within each group, the counts are regressed on the impression count, on `feature` and on their product, which fits
    both a total and a rate.
    """
    counts, clicks, observations = (nodes[name].to_numpy(float) for name in ("counts", "clicks", "observations"))
    rates = clicks / counts
    squares = nodes["clicks_squared"] - 2 * rates * nodes["products"] + rates**2 * nodes["counts_squared"]
    noise = squares.to_numpy() * observations / (observations - 1) / counts

    group_indices, _ = pd.factorize(groups)
    feature = feature - (np.bincount(group_indices, feature) / np.bincount(group_indices))[group_indices]
    # Dividing by the root of the count gives every node a similar variance.
    design = np.stack([np.ones(len(counts)), counts, feature, feature * counts], 1) / np.sqrt(counts)[:, None]
    design /= np.sqrt(_sum_by_group(design**2, group_indices)).clip(1e-100)[group_indices]
    targets = clicks / np.sqrt(counts)
    gram_matrices = _sum_by_group(design[:, :, None] * design[:, None, :], group_indices)
    projections = np.einsum("ni,nij->nj", design, np.linalg.pinv(gram_matrices, 1e-10, hermitian=True)[group_indices])
    fitted = (projections * _sum_by_group(design * targets[:, None], group_indices)[group_indices]).sum(1)
    # A fit absorbs the share of a node's noise that is the node's leverage.
    noise *= (1 - (projections * design).sum(1)).clip(0)
    if noise.sum() < 1e-6:
        return 1.0, 0.0
    degrees_of_freedom = min(noise.sum() ** 2 / (noise**2).sum(), len(counts) - (projections * design).sum())
    return ((targets - fitted) ** 2).sum() / noise.sum(), degrees_of_freedom


def _sum_by_group(values: np.ndarray, group_indices: np.ndarray) -> np.ndarray:
    sums = np.zeros((group_indices.max() + 1, *values.shape[1:]))
    np.add.at(sums, group_indices, values)
    return sums
