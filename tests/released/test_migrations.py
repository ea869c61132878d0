"""Models in earlier formats still load.

Each `model_N/` has two models that the release with format N saved, some rows, and the scores that the release gave.
"""

from pathlib import Path

import numpy as np
import pytest

from hopline.train.model.serialization import save_ranker
from tests.support.rankers import HISTORY_RELATIONS, load_ranker, score_rows

pytestmark = [
    pytest.mark.parametrize("preset", ["base", "graph_context"]),
    pytest.mark.parametrize("model_format", [1, 2]),
]


def get_fixture_directory(model_format):
    return Path(__file__).with_name(f"model_{model_format}")


def test_migrated_model_gives_released_scores(model_format, preset):
    directory = get_fixture_directory(model_format)
    rows = dict(np.load(directory / "rows.npz"))
    assert score_rows(load_ranker(directory / preset), rows) == pytest.approx(rows[f"scores_{preset}"], abs=1e-6)


def test_migrated_model_spec_survives_save_and_load(model_format, preset, tmp_path):
    ranker = load_ranker(get_fixture_directory(model_format) / preset)
    assert ranker.model_spec.samples.relations == list(HISTORY_RELATIONS.values())
    save_ranker(ranker, tmp_path)
    assert load_ranker(tmp_path).model_spec == ranker.model_spec
