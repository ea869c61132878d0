"""Feature encodings, from fitting them on training rows to collating a batch."""

import numpy as np
import pytest
import torch

from hopline.schema.keys import TABLE_ROW_KEY, hash_id
from hopline.train.features.encodings import get_mean_key, get_rare_key
from hopline.train.features.vocabulary import PADDING_ROW, UNKNOWN_ROW
from tests.support.tables import fit_ranker, make_rows

NAN, HUGE = np.nan, 1.7e308


def get_embedding_rows(ranker, **features):
    """Return, for each embedded feature, the embedding row of each input row."""
    batch = ranker.collate_rows(make_rows(**features))
    return batch.feature_rows[batch.features].T.tolist()


def test_minmax_scales_and_clips_to_training_range():
    ranker = fit_ranker(make_rows(numbers=[[-4, 5], [NAN, 5]] * 5 + [[6, 5]]), coding={"scale": "minmax"})
    batch = ranker.collate_rows(make_rows(numbers=[[-4, 5], [1, 9], [7, NAN], [NAN, 5], [-HUGE, 5]]))
    assert batch.feature_numbers.T.tolist() == [[0, 0.5, 1, 0, 0], [0] * 5, [1, 1, 1, 0, 1], [1, 1, 0, 1, 1]]


@pytest.mark.parametrize("scale", ["log", "minmax", "buckets"])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_missing_negative_and_huge_numbers_stay_finite(scale):
    values = [NAN, -3, 0, HUGE, -HUGE, 1e-320, 7]
    training_rows = make_rows(numbers=[[value, NAN, 1, 1e-300 * index] for index, value in enumerate(values)])
    ranker = fit_ranker(training_rows, coding={"scale": scale})
    batch = ranker.collate_rows(make_rows(numbers=[[value] * 4 for value in values]))
    assert (batch.feature_numbers.abs() <= 10).all()
    scores = ranker.predict_scores(batch)
    assert ((scores > 0) & (scores < 1)).all()


def test_buckets_follow_quantiles_of_each_feature():
    training_values = np.random.default_rng(0).permutation(100)
    training_rows = make_rows(numbers=[[value, 0 if value < 90 else value, value] for value in training_values])
    ranker = fit_ranker(
        training_rows, coding={"scale": "buckets", "buckets": 4}, feature_coding={"x2": {"scale": "minmax"}}
    )
    values = [-HUGE, 24, 24.5, 49, 50, 74, 75, HUGE, NAN]
    uniform_rows, skewed_rows = get_embedding_rows(ranker, numbers=[[value, value - 24, 99] for value in values])
    assert [uniform_rows.index(row) for row in uniform_rows] == [0, 0, 2, 2, 4, 4, 6, 6, 8]
    assert [skewed_rows.index(row) for row in skewed_rows] == [0, 0, 2, 2, 2, 2, 2, 2, 8]  # Ties share a bucket.
    assert set(uniform_rows) & set(skewed_rows) == {PADDING_ROW} == {uniform_rows[-1]}
    assert UNKNOWN_ROW not in uniform_rows + skewed_rows
    assert ranker.collate_rows(make_rows(numbers=[[0, 0, 99]])).feature_numbers.tolist() == [[1, 1]]


def test_rare_values_share_one_row_per_feature():
    training_rows = make_rows([[11, 21, 31], [11, 21, 31], [12, 21, 32], [13, 22, 0], [0, 22, 0]])
    feature_coding = {"b": {"min_count": 3}, "c": {"min_count": 1}}
    ranker = fit_ranker(training_rows, dict.fromkeys("abc", 1), feature_coding=feature_coding)
    categories = [[11, 21, 31], [12, 22, 32], [19, 29, 39], [0, 0, 0]]
    a_rows, b_rows, c_rows = get_embedding_rows(ranker, categories=categories)
    assert (a_rows[1], b_rows[1], c_rows[2]) == (
        a_rows[2],
        b_rows[2],
        ranker.vocabulary.get_rows(np.array(get_mean_key("table.c"))),
    )
    assert len({*a_rows[:2], *b_rows[:2], *c_rows}) == 8
    assert a_rows[3] == b_rows[3] == c_rows[3] == PADDING_ROW


def test_hashed_feature_maps_new_values_to_its_buckets():
    keys = np.random.default_rng(0).integers(-(2**63), 2**63 - 1, (400, 2))
    ranker = fit_ranker(make_rows(keys[:300]), {"a": 1, "b": 1}, coding={"hash": 5})
    a_rows, b_rows = get_embedding_rows(ranker, categories=[*keys[300:], [0, 0]])
    assert len({*a_rows[:-1]}) == len({*b_rows[:-1]}) == 5
    assert len({*a_rows[:-1], *b_rows[:-1]} - {UNKNOWN_ROW}) == 10
    assert a_rows[-1] == PADDING_ROW
    assert len(ranker.vocabulary.keys) == 13  # The other keys are the candidate's and the two means.


@pytest.mark.parametrize(("pool", "divisor"), [("sum", 1), ("mean", 2)])
def test_list_feature_pooling_ignores_padding(pool, divisor):
    categories = [[11, 12, 0, 21], [0, 0, 0, 21]]
    ranker = fit_ranker(make_rows(categories * 2), {"tags": 3, "town": 1}, coding={"pool": pool})
    table = ranker.network.embeddings.table.weight.data.normal_()
    first_tag, second_tag, town = table[ranker.vocabulary.get_rows(np.array([11, 12, 21]))]
    expected = torch.stack([(first_tag + second_tag) / divisor, town, torch.zeros_like(town), town]).view(2, 2, -1)
    torch.testing.assert_close(ranker.network.encode(ranker.collate_rows(make_rows(categories)))[0], expected)


def test_full_vocabulary_keeps_most_frequent_values():
    columns = [np.repeat([2, 3, 4], [9, 6, 3]), np.repeat([11, 12, 13], [8, 5, 5])]
    ranker = fit_ranker(make_rows(np.stack(columns, 1)), {"a": 1, "b": 1}, max_vocabulary=5)
    assert {*ranker.vocabulary.keys} == {TABLE_ROW_KEY, 2, 3, 11, 13, get_mean_key("table.a"), get_mean_key("table.b")}


def test_many_rare_values_get_a_trained_row():
    ranker = fit_ranker(make_rows([[11, 21]] * 2 + [[key, 21] for key in range(100, 200)]), {"a": 1, "b": 1})
    expected_keys = np.array([[get_rare_key("table.a")], [get_mean_key("table.b")]])
    assert get_embedding_rows(ranker, categories=[[19, 29]]) == ranker.vocabulary.get_rows(expected_keys).tolist()


def test_mean_embedding_is_weighted_by_frequency():
    ranker = fit_ranker(make_rows([[11, 21]] * 6 + [[12, 21]] * 2), {"a": 1, "b": 1})
    ranker.update_mean_embeddings()
    table = ranker.network.embeddings.table.weight
    a_rows, b_rows = get_embedding_rows(ranker, categories=[[11, 21], [12, 21], [19, 29]])
    torch.testing.assert_close(table[a_rows[2]], 0.75 * table[a_rows[0]] + 0.25 * table[a_rows[1]])
    torch.testing.assert_close(table[b_rows[2]], table[b_rows[0]])


def test_spellings_of_one_category_share_a_row():
    def hash_texts(texts):
        return [[hash_id("table.a", text)] for text in texts.split()]

    ranker = fit_ranker(make_rows(hash_texts("1 1.0 False FALSE 01 01")), {"a": 1})
    (rows,) = get_embedding_rows(ranker, categories=hash_texts("1 1.0 False false 01 unseen"))
    assert [rows.index(row) for row in rows] == [0, 0, 2, 2, 4, 5]


def test_bucket_ignores_float32_rounding():
    values = np.array([[0.1], [0.7], [0.9]])
    for logged, served in [(values, values.astype(np.float32)), (values.astype(np.float32), values)]:
        ranker = fit_ranker(make_rows(numbers=logged.repeat(9, 0)), coding={"scale": "buckets"})
        assert get_embedding_rows(ranker, numbers=served) == get_embedding_rows(ranker, numbers=logged)
