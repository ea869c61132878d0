import numpy as np
import pytest

from hopline.schema.event_types import EventTypes
from tests.support.rankers import TOP_N, generate_rows, list_candidates, make_ranker, run_encoder, score_rows

EVENT_TYPES = EventTypes.from_weights({"view": 1, "purchase": 5})


def sum_weights_by_type(rows, row, node_type, multiplicities):
    """Sum each recency weight over the positions of each listed type, which count `multiplicities` times."""
    sums = np.zeros((len(EVENT_TYPES.names), 4))
    for position, code in enumerate(rows[f"{node_type}_event_type"][row]):
        age = rows[f"{node_type}_age"][row, position]
        if code:
            sums[code - 1] += multiplicities[position] / (1 + np.array([0, position / 4, age / 3600, age / 604_800]))
    return sums.ravel()


@pytest.mark.parametrize(("preset", "relations"), [("base", {}), ("graph_context", {"q2i": "query", "i2i": "item"})])
def test_event_type_counts_match_loops(preset, relations):
    rows = generate_rows(0, 20)
    [actual] = run_encoder(make_ranker(name=preset, event_types=EVENT_TYPES), rows, "event_types").dense_features
    for index, row, key in list_candidates(rows):
        blocks = [(node_type, rows[f"{node_type}_seq"][row] != 0) for node_type in ("query", "item")]
        blocks.append(("item", rows["item_seq"][row] == key))
        blocks += [(src, (rows[name][row] == key).reshape(-1, TOP_N).sum(1)) for name, src in relations.items()]
        expected = np.concatenate([sum_weights_by_type(rows, row, *block) for block in blocks])
        assert actual[index].numpy() == pytest.approx(np.log1p(expected), abs=1e-5)
    assert actual.any(0).all()


@pytest.mark.parametrize("pooling", ["attention", "multi_head", "din", "dien"])
def test_pooled_history_depends_on_types_except_those_of_padding(pooling):
    ranker, rows = make_ranker(name="base", pooling=pooling, event_types=EVENT_TYPES), generate_rows(0, 20)
    is_padding = rows["item_seq"] == 0
    original, changed_padding, changed_events = (
        run_encoder(ranker, rows | {"item_event_type": codes}, "sequences").embeddings[0].detach().numpy()
        for codes in (rows["item_event_type"], rows["item_event_type"] + is_padding, ~is_padding)
    )
    assert changed_padding == pytest.approx(original, abs=1e-6)
    assert changed_events != pytest.approx(original, abs=1e-3)


def test_dien_ignores_the_order_of_simultaneous_types_of_one_item():
    ranker, rows = make_ranker(name="dien", event_types=EVENT_TYPES), generate_rows(0, 20)
    rows["item_seq"][:, :2], rows["item_age"][:, :2] = rows["candidate"][:, :1], 1
    scores = []
    for codes in ([1, 2], [2, 1]):
        rows["item_event_type"][:, :2] = codes
        scores.append(score_rows(ranker, rows))
    assert scores[0] == pytest.approx(scores[1], abs=1e-6)
