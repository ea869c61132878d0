"""The ranking metrics of a DataFrame of candidates, computed one request at a time."""

import math
from itertools import combinations
from statistics import fmean

from hopline.formatting import RANKING_METRICS


def select_ranking_metrics(metrics):
    return {name: metrics[name] for name in RANKING_METRICS if name in metrics}


def compute_expected_ranking_metrics(rows, request_columns="request"):
    """Return the metrics of `rows`, which has the columns `score` and `label`, and few tied scores in a request."""
    aucs, ndcgs, reciprocal_ranks = [], [], []
    for _, candidates in rows.groupby(request_columns):
        scores, labels = candidates["score"].tolist(), candidates["label"].tolist()
        clicked, unclicked = ([s for s, label in zip(scores, labels, strict=True) if label == c] for c in (1, 0))
        if not clicked:
            continue
        if unclicked:
            aucs.append(fmean((first > second) + (first == second) / 2 for first in clicked for second in unclicked))
        possible_ranks = {s: [rank for rank, t in enumerate(sorted(scores)[::-1], 1) if t == s] for s in clicked}
        gain = sum(fmean(map(_get_discount, possible_ranks[score])) for score in clicked)
        ndcgs.append(gain / sum(map(_get_discount, range(1, len(clicked) + 1))))
        first_ranks = map(min, combinations(possible_ranks[max(clicked)], clicked.count(max(clicked))))
        reciprocal_ranks.append(fmean(1 / rank for rank in first_ranks))
    return {"request_auc": fmean(aucs), "ndcg": fmean(ndcgs), "mrr": fmean(reciprocal_ranks)}


def _get_discount(rank):
    return 1 / math.log2(rank + 1) if rank <= 10 else 0
