from collections import Counter

import numpy as np

from hopline.config.settings import SampleSettings
from hopline.features.sample_spec import SampleSpec
from hopline.schema.columns import UNLABELED
from hopline.schema.keys import PADDING, TABLE_ROW_KEY
from hopline.train.comparison.segments import build_segments
from hopline.train.evaluation import evaluate
from hopline.train.training.run import TrainingRun
from hopline.train.training_spec import DataSplit, TrainingSpec
from tests.support.signals import TRAIN_DAY, VALID_DAY, make_config
from tests.support.tables import write_snapshot


def generate_table_rows(rng, row_count):
    categories = rng.zipf(1.5, (row_count, 2)) * [1, -1]
    categories[rng.random(categories.shape) < 0.2] = PADDING
    return {
        "user_key": rng.integers(-(2**62), 2**62, row_count),
        "candidate": np.full((row_count, 1), TABLE_ROW_KEY),
        "label": rng.choice([0, 1, UNLABELED], (row_count, 1)),
        "categories": categories,
    }


def test_table_rows_are_segmented_by_their_rarest_value(tmp_path, monkeypatch):
    monkeypatch.setattr(evaluate, "MAX_SAMPLED_CANDIDATES", 300)
    rng = np.random.default_rng(0)
    train, valid = generate_table_rows(rng, 2000), generate_table_rows(rng, 600)
    snapshots = {"samples": write_snapshot(tmp_path, "samples", {TRAIN_DAY: train, VALID_DAY: valid})}
    config = make_config(tmp_path, {"name": "lr"})
    sample_spec = SampleSpec(SampleSettings(habits=False), [], [], category_slots={"a": 1, "b": 1}, is_table=True)
    spec = TrainingSpec(config, sample_spec, snapshots, DataSplit([TRAIN_DAY], [VALID_DAY]))
    holdout = evaluate.score_holdout(TrainingRun(spec).ranker, spec)
    segments = build_segments(spec, holdout)

    counts = Counter(train["categories"][train["label"][:, 0] != UNLABELED].ravel())
    counts[PADDING] = len(train["label"])
    values_by_row = dict(zip(valid["user_key"], valid["categories"], strict=True))
    rarest_counts = [min(counts[value] for value in values_by_row[key]) for key in holdout.candidates["user_key"]]
    threshold = int(np.quantile([count for count in rarest_counts if count], 0.25))
    expected = ["new" if count == 0 else "rare" if count < threshold else "common" for count in rarest_counts]
    assert set(expected) == set(segments)
    for name, segment in segments.items():
        assert segment.mask.tolist() == [segment_name == name for segment_name in expected]
    assert "request_auc" not in holdout.evaluation.metrics
