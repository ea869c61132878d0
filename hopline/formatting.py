"""Text formatting that the command line and the HTML reports share."""

from collections.abc import Mapping

from hopline.results import Caveats

METRIC_TITLES = {
    "auc": "AUC",
    "request_auc": "per-request AUC",
    "ndcg": "NDCG@10",
    "mrr": "MRR",
    "user_auc": "per-user AUC",
    "logloss": "log loss",
    "precision": "precision",
    "threshold_precision": "precision at 0.5",
    "calibration": "calibration",
}
RANKING_METRICS = ("request_auc", "ndcg", "mrr")
REFERENCE_TITLES = {"champion": "the champion", "popularity": "popularity", "click_rate": "yesterday's click rate"}


def escape_unprintable(text: str) -> str:
    """Return `text`, or its `repr` if it has control characters that a terminal would interpret."""
    return text if text.isprintable() else repr(text)


def format_metrics(metrics: Mapping[str, float]) -> str:
    return ", ".join(f"{title} {metrics[name]:.4f}" for name, title in METRIC_TITLES.items() if name in metrics)


def format_caveats(caveats: Caveats | None, generated_data: bool) -> list[str]:
    """Return one warning for each caveat that applies."""
    lines = []
    if caveats and caveats.sampled_negatives:
        lines.append("The negatives are sampled, so these scores rank candidates; they are not click rates.")
    if caveats and caveats.keep_unclicked < 1:
        lines.append(
            f"samples.keep_unclicked keeps {100 * caveats.keep_unclicked:g}% of the unclicked candidates, "
            "which inflates NDCG and MRR; 'hopline score' measures whole requests."
        )
    if caveats and caveats.undated_links:
        relations = " and ".join(caveats.undated_links)
        lines.append(f"The links of {relations} are undated, so they may leak future information into the samples.")
    if generated_data:
        lines.append("The data is generated. It shows that the pipeline runs, not how much a graph helps on your data.")
    return lines
