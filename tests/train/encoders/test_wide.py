import pytest

from tests.support.rankers import generate_rows, get_table_row, list_candidates, make_ranker, run_encoder


def test_wide_encoder_sums_one_weight_per_id():
    ranker, rows = make_ranker(name="fm", user_ids=True), generate_rows(0)
    weights = ranker.network.encoders["wide"].weights.weight
    logits = run_encoder(ranker, rows, "wide").logits
    for index, row, candidate in list_candidates(rows):
        keys = filter(None, [candidate, rows["context"][row], rows["user_key"][row]])
        expected = sum(weights[get_table_row(key)].item() for key in keys)
        assert logits[index].item() == pytest.approx(expected, abs=1e-6)
