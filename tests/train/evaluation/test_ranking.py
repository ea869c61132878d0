"""The per-request metrics, from single requests to requests that span rows, files and shards."""

import math
from dataclasses import replace
from functools import reduce
from itertools import permutations

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import ndcg_score, roc_auc_score

from hopline.schema.tables import SAMPLES
from hopline.storage.data_files import DataFile
from hopline.train.evaluation import metrics as metrics_module
from hopline.train.evaluation.evaluate import accumulate_metrics
from hopline.train.evaluation.metrics import MetricAccumulator
from hopline.train.evaluation.ranking import GroupRanking, hash_requests, rank_scores
from hopline.train.training.run import TrainingRun
from tests.support.ranking import compute_expected_ranking_metrics, select_ranking_metrics
from tests.support.signals import VALID_DAY
from tests.support.training import make_query_signal_spec, score_validation_day


def generate_requests(seed, request_count, max_size, score_count):
    """Return shuffled candidates, whose scores take `score_count` values."""
    rng = np.random.default_rng(seed)
    requests = rng.permutation(np.arange(request_count).repeat(rng.integers(1, max_size + 1, request_count)))
    scores = rng.integers(1, score_count + 1, len(requests)) / (score_count + 1)
    return pd.DataFrame({"request": requests, "score": scores, "label": (rng.random(len(requests)) < 0.3).astype(int)})


def compute_values_by_request(rows):
    ranking = GroupRanking(rows["request"].to_numpy(), rank_scores(rows["score"].to_numpy()), rows["label"].to_numpy())
    return pd.DataFrame(ranking.compute_request_metrics())


def evaluate_rows(rows):
    """Add `rows` to three accumulators in two batches each, and merge them. A user has three requests."""
    shards = [MetricAccumulator() for _ in range(3)]
    for index in range(6):
        scores, labels, requests = (rows[name].to_numpy()[index::6] for name in ("score", "label", "request"))
        shards[index % 3].add(scores, labels, requests // 3, requests)
    return reduce(MetricAccumulator.merge, shards).compute_result()


def measure_order(labels):
    """Return the AUC, the NDCG and the reciprocal rank of labels that are in rank order."""
    ranks = [rank for rank, label in enumerate(labels, 1) if label]
    if not ranks:
        return [math.nan] * 3
    pairs = [first > second for index, first in enumerate(labels) for second in labels[index:] if first != second]
    ndcg = sum(1 / math.log2(rank + 1) for rank in ranks) / sum(1 / math.log2(rank + 2) for rank in range(len(ranks)))
    return [sum(pairs) / len(pairs) if pairs else math.nan, ndcg, 1 / ranks[0]]


def test_tied_scores_give_the_mean_over_all_orders():
    rows = generate_requests(0, 80, max_size=5, score_count=3)
    actual = compute_values_by_request(rows)
    for request, candidates in rows.groupby("request"):
        orders = permutations(zip(candidates["score"], candidates["label"], strict=True))
        rankings = [[label for _, label in sorted(order, key=lambda pair: -pair[0])] for order in orders]
        expected = np.mean(list(map(measure_order, rankings)), 0)
        assert actual.loc[request].tolist() == pytest.approx(expected.tolist(), nan_ok=True)


@pytest.mark.parametrize("score_count", [4, 10**6])
def test_long_requests_match_scikit_learn(score_count):
    rows = generate_requests(1, 25, max_size=60, score_count=score_count)
    actual = compute_values_by_request(rows)
    assert actual["request_auc"].count() > 20
    for request, candidates in rows.groupby("request"):
        labels, scores = candidates["label"].to_numpy(), candidates["score"].to_numpy()
        if len(set(labels)) == 2:
            expected = [roc_auc_score(labels, scores), ndcg_score([labels], [scores], k=10)]
            assert actual.loc[request, ["request_auc", "ndcg"]].tolist() == pytest.approx(expected)


def test_constant_score_gives_chance():
    size = 5000
    rows = pd.DataFrame({"request": 0, "score": 0.5, "label": (np.arange(size) == 0).astype(int)})
    ranks = np.arange(1, size + 1)
    expected = [0.5, (1 / np.log2(ranks[:10] + 1)).sum() / size, (1 / ranks).mean()]
    assert compute_values_by_request(rows).loc[0].tolist() == pytest.approx(expected)


def test_merged_shards_give_the_metrics_of_whole_requests():
    rows = generate_requests(2, 200, max_size=25, score_count=10**9)
    result = evaluate_rows(rows)
    assert select_ranking_metrics(result.metrics) == pytest.approx(compute_expected_ranking_metrics(rows))
    assert result.selection_metric == "request_auc"


def test_candidates_over_the_limit_sample_whole_requests(monkeypatch):
    rows = generate_requests(3, 200, max_size=9, score_count=10**9)
    monkeypatch.setattr(metrics_module, "MAX_SAMPLED_CANDIDATES", len(rows) * 2 // 3)
    expected = compute_expected_ranking_metrics(rows[rows["request"] // 3 % 2 == 0])
    assert select_ranking_metrics(evaluate_rows(rows).metrics) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("pair_count", "single_count", "expected"),
    [(0, 500, "auc"), (99, 0, "auc"), (100, 0, "request_auc"), (100, 1600, "request_auc"), (100, 2000, "auc")],
)
def test_selection_metric_needs_enough_requests_with_both_classes(pair_count, single_count, expected):
    requests = np.append(np.arange(pair_count).repeat(2), pair_count + np.arange(single_count))
    result = evaluate_rows(pd.DataFrame({"request": requests, "score": 0.5, "label": np.arange(len(requests)) % 2}))
    assert result.selection_metric == expected
    assert bool(select_ranking_metrics(result.metrics)) == bool(pair_count)


def test_request_key_depends_on_day_user_id_and_context():
    days, users, contexts, ids = 1 + np.eye(6, dtype=int)[:4]
    keys = hash_requests(days, users, ids.astype(str).astype(object), contexts)
    assert len(set(keys)) == 5
    assert keys[4] == keys[5]


def test_request_that_spans_files_and_shards_is_ranked_whole(tmp_path):
    """Rows i and i + 100 get one request id and one user, and all requests have only five users."""
    spec = make_query_signal_spec(tmp_path, {})
    table = pq.read_table(spec.snapshots[SAMPLES].list_files([VALID_DAY])[0].uri)
    requests = np.arange(len(table)) % 100
    table = table.drop_columns(["request", "user_key"])
    table = table.append_column("request", [requests.astype(str)]).append_column("user_key", [requests % 5])
    files = []
    for start in range(0, len(table), 70):
        rows, uri = table[start : start + 70], str(tmp_path / f"{start}.parquet")
        pq.write_table(rows, uri)
        files.append(DataFile(uri, VALID_DAY, len(rows), 0))
    ranker, dataset = TrainingRun(spec).ranker, replace(spec.open_dataset([]), files=files)
    shards = [accumulate_metrics(ranker, dataset.get_shard(rank, 2)) for rank in range(2)]

    labels = np.concatenate(table["label"].to_pylist())
    rows = pd.DataFrame({"request": requests.repeat(4), "score": score_validation_day(ranker, spec), "label": labels})
    actual = shards[0].merge(shards[1]).compute_result().metrics
    assert select_ranking_metrics(actual) == pytest.approx(compute_expected_ranking_metrics(rows), abs=1e-3)
