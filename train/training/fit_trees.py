"""Fit the trees of `model.trees`, with early stopping on the validation days."""

from math import ceil
from typing import NamedTuple

import lightgbm
import numpy as np

from hopline.config.model import BoostingSettings
from hopline.errors import InputError
from hopline.train.data.dataset import SampleDataset
from hopline.train.evaluation.evaluate import SCORING_BATCH_SIZE, prefetch_batches
from hopline.train.layers.boosting import train_booster
from hopline.train.model.ranker import Ranker
from hopline.train.model.tree_inputs import TreeInputs
from hopline.train.model.trees import CategoryCodes, Trees
from hopline.train.training.trainer import select_labels

BIN_COUNT = 63  # a quarter of LightGBM's default, which makes each tree cheaper
MIN_INPUTS_PER_TREE = 8  # raises `feature_fraction` if there are few inputs, so that a tree can cross them
MAX_LEAF_FLOOR_SHARE = 0.005  # lowers `min_leaf_rows` on a small log, which could otherwise not be split


class TreeRows(NamedTuple):
    """Labeled inputs. They stay in batches, because concatenating them would double the memory use."""

    batches: list[TreeInputs]
    labels: np.ndarray


def read_tree_rows(ranker: Ranker, dataset: SampleDataset, fraction: float) -> TreeRows:
    """Compute the trees' inputs for a uniform sample of about `fraction` of the rows of `dataset`."""
    batches, labels = [], []
    row_batches = dataset.iter_sampled_batches(ranker.columns, SCORING_BATCH_SIZE, fraction)
    for rows, batch in prefetch_batches(ranker, row_batches):
        batches.append(ranker.compute_tree_inputs(batch))
        labels.append(select_labels(rows).numpy())
    return TreeRows(batches, np.concatenate(labels))


def fit_trees(train_rows: TreeRows, valid_rows: TreeRows, settings: BoostingSettings, seed: int) -> tuple[Trees, float]:
    """Return the trees up to the round with the lowest log loss on `valid_rows`, and that round's training loss.

    The batches of both arguments are removed as they are converted, to limit peak memory.
    """
    categories = np.concatenate([batch.categories for batch in train_rows.batches])
    codes = CategoryCodes.fit(categories, settings.max_categories)
    number_count = train_rows.batches[0].numbers.shape[1]
    categorical_columns = list(range(number_count, number_count + len(codes.columns)))
    if not (number_count or categorical_columns):
        raise InputError(
            "model.trees: the trees have no input, because there is no numeric feature and every category has more "
            f"than {settings.max_categories} values or is a list; raise model.boosting.max_categories"
        )

    def build_dataset(rows: TreeRows, reference: lightgbm.Dataset | None = None) -> lightgbm.Dataset:
        matrices = [codes.build_matrix(rows.batches.pop(0)) for _ in range(len(rows.batches))]
        return lightgbm.Dataset(matrices, rows.labels, reference, categorical_feature=categorical_columns)

    input_count = number_count + len(categorical_columns)
    parameters = {
        "num_leaves": settings.leaves,
        "learning_rate": settings.learning_rate,
        "min_data_in_leaf": min(settings.min_leaf_rows, ceil(len(train_rows.labels) * MAX_LEAF_FLOOR_SHARE)),
        "feature_fraction": max(settings.feature_fraction, min(1, MIN_INPUTS_PER_TREE / input_count)),
        "lambda_l2": settings.l2,
        "max_bin": BIN_COUNT,
        "early_stopping_round": settings.early_stopping_rounds,
    }
    dataset = build_dataset(train_rows)
    evaluation_sets = [dataset, build_dataset(valid_rows, dataset)]
    booster = train_booster(dataset, settings.rounds, seed, parameters, valid_sets=evaluation_sets)
    return Trees(booster, codes), float(booster.best_score["training"]["binary_logloss"])
