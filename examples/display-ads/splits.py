"""Compare heads over several random splits, because the metrics of a single split of a small table are noisy."""

import argparse
import logging
from pathlib import Path

import pandas as pd

from hopline import Project
from hopline.config.model import HEADS


def main(config_file: Path, models: list[str], split_count: int, settings: list[str]) -> None:
    results = [
        Project(config_file, [*settings, f"sources.table.split_seed={seed}"]).compare(models=models)["models"]
        for seed in range(1, split_count + 1)
    ]

    def collect_metric(metric_name: str) -> pd.DataFrame:
        """Return a frame with one row per split and one column per model."""
        return pd.DataFrame({model: metrics[metric_name] for model, metrics in result.items()} for result in results)

    auc = collect_metric("auc")
    logloss = collect_metric("logloss")
    throughput = collect_metric("rows_per_second")
    baseline = auc.columns[0]
    print(f"| model | AUC | worst split | points over `{baseline}` | log loss | rows/s |")
    print("|---|---|---|---|---|---|")
    for model in auc.mean().sort_values(ascending=False).index:
        lift = 100 * (auc[model] - auc[baseline])
        cells = [
            f"`{model}`",
            f"{auc[model].mean():.4f}",
            f"{auc[model].min():.4f}",
            f"{lift.mean():+.2f} ± {lift.sem():.2f}" if model != baseline else "",
            f"{logloss[model].mean():.4f}",
            f"{round(throughput[model].mean(), -2):,.0f}",
        ]
        print(f"| {' | '.join(cells)} |")
    print(f"\nThe values are means over the test rows of {split_count} splits; ± is the standard error across splits.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("models", nargs="*", default=list(HEADS), help="as for hopline compare; default: every head")
    parser.add_argument("--splits", type=int, default=5, help="the number of random splits")
    parser.add_argument("--set", dest="settings", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    logging.getLogger("hopline").setLevel(logging.INFO)
    logging.basicConfig(format="%(message)s")
    main(arguments.config, arguments.models, arguments.splits, arguments.settings)
