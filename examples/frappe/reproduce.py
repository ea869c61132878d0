"""Train every head on Frappe, and compare its test AUC with the one that the BARS benchmark published."""

import argparse
import logging
from pathlib import Path
from typing import Any

from split import write_split

from hopline import Project

EXAMPLE_DIRECTORY = Path(__file__).parent
BARS_AUC = {  # on the Frappe_x1 data set
    "lr": 0.9356,
    "fm": 0.9671,
    "ffm": 0.9786,
    "afm": 0.9697,
    "nfm": 0.9804,
    "afn": 0.9811,
    "fi_gnn": 0.9761,
    "autoint": 0.9831,
    "fibinet": 0.9832,
    "dcn": 0.9839,
    "pnn": 0.9841,
    "wide_deep": 0.9841,
    "deepfm": 0.9842,
    "dcnv2": 0.9845,
    "xdeepfm": 0.9845,
    "final_mlp": 0.9861,
}


def format_row(model: str, metrics: dict[str, Any]) -> str:
    bars_auc = BARS_AUC.get(model)
    cells = [
        f"`{model}`",
        f"{metrics['valid_auc']:.4f}",
        f"{metrics['auc']:.4f}",
        f"{min(metrics['auc_by_seed']):.4f} to {max(metrics['auc_by_seed']):.4f}",
        f"{metrics['logloss']:.4f}",
        f"{bars_auc:.4f}" if bars_auc else "",
        f"{metrics['auc'] - bars_auc:+.4f}" if bars_auc else "",
        f"{round(metrics['rows_per_second'], -3):,}",
    ]
    return f"| {' | '.join(cells)} |"


def main(data_directory: Path, models: list[str], settings: list[str]) -> None:
    has_published_training_rows = write_split(data_directory, EXAMPLE_DIRECTORY / "rows")
    result = Project(EXAMPLE_DIRECTORY / "hopline.yaml", settings).compare(models=models)
    print("| model | validation | test | range over seeds | log loss | BARS | difference from BARS | rows/s |")
    print("|---|---|---|---|---|---|---|---|")
    for model, metrics in sorted(result["models"].items(), key=lambda item: -item[1]["valid_auc"]):
        print(format_row(model, metrics))
    print(f"\nThe test columns cover {result['candidates']:,} {result['judged_on']} rows and {result['seeds']} seeds.")
    if has_published_training_rows:
        print("The training rows are the published ones.")
    else:
        print("The training negatives were resampled.")
    print(f"Report: {result['report']}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that contains the downloaded data")
    parser.add_argument("models", nargs="*", help="as for hopline compare; default: every model in hopline.yaml")
    parser.add_argument("--set", dest="settings", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    logging.getLogger("hopline").setLevel(logging.INFO)
    logging.basicConfig(format="%(message)s")
    main(arguments.data, arguments.models, arguments.settings)
