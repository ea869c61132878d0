"""Compare daily warm starts with training from scratch: the time of `hopline train`, and the next week's AUC.

    python benchmarks/warm_start.py examples/complete-journey/hopline.yaml 20171124

The first day's model is trained from scratch and becomes the champion. Each warm-started model then replaces it.
"""

import argparse
import json
from pathlib import Path

import pandas as pd
from common import run_command

from hopline.config.loader import load_config
from hopline.config.settings import Config
from hopline.jobs.pipeline.context import open_context
from hopline.jobs.pipeline.model_inputs import prepare_training_data
from hopline.schema import dates
from hopline.train.data.attributes import read_attributes
from hopline.train.evaluation.evaluate import evaluate_ranker
from hopline.train.tracking.download import download_model
from hopline.train.tracking.registry import CHAMPION, Registry
from hopline.train.training_spec import TrainingSpec

MODEL_NAME_SETTING = "mlflow.model=warm-start"
TEST_DAY_COUNT = 7


def prepare_training_specs(config: Config, days: list[int]) -> dict[int, TrainingSpec]:
    """Build the tables for each of `days` that has requests, so that the timed commands build none."""
    specs = {}
    with open_context(config) as context:
        for day in context.plan.filter_days_with_requests(days):
            split = context.plan.create_split(day, TEST_DAY_COUNT)
            specs[day] = prepare_training_data(context, split, with_serving_features=True)
    return specs


def measure_warm_starts(config_file: str, first_day: int, day_count: int) -> pd.DataFrame:
    """Return the seconds and the test AUC, in points, of both kinds of training on each day after the first."""
    config = load_config(config_file, [MODEL_NAME_SETTING])
    specs = prepare_training_specs(config, dates.list_days_between(first_day, dates.add_days(first_day, day_count)))
    initial_day, *later_days = specs
    registry = Registry(config.mlflow)

    def train_model(day: int, warm_start: bool) -> dict[str, float]:
        options = [f"--config={config_file}", f"--date={day}", "--json"]
        settings = [f"--set={MODEL_NAME_SETTING}", f"--set=train.warm_start={warm_start}"]
        seconds, stdout = run_command(Path.cwd(), "hopline", "train", *options, *settings)
        result = json.loads(stdout)
        assert bool(result["warm_start"]) == warm_start, f"expected warm_start={warm_start} on {day}, got {result}"
        spec = specs[day]
        version = registry.get_version(result["version"])
        with download_model(registry, version) as model:
            ranker = model.load_ranker(read_attributes(config, spec.snapshots, spec.split.test[-1]))
        if warm_start or day == initial_day:
            registry.set_alias(CHAMPION, version)
        evaluation = evaluate_ranker(ranker, spec.open_dataset(spec.split.test))
        return {"seconds": seconds, "auc": 100 * evaluation.metrics["auc"]}

    train_model(initial_day, warm_start=False)
    rows = []
    for day in later_days:
        from_scratch_metrics = train_model(day, warm_start=False)
        warm_start_metrics = train_model(day, warm_start=True)
        rows.append({"day": day, "from scratch": from_scratch_metrics, "warm start": warm_start_metrics})
    return pd.json_normalize(rows, sep=", ").set_index("day")


def main(config_file: str, first_day: int, day_count: int) -> None:
    table = measure_warm_starts(config_file, first_day, day_count)
    means = table.mean()
    time_ratio = means["warm start, seconds"] / means["from scratch, seconds"]
    auc_lift = means["warm start, auc"] - means["from scratch, auc"]
    print(table.round(2).to_string())
    print(f"time ratio {time_ratio:.2f}×, AUC lift {auc_lift:+.2f} points")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", help="the path of hopline.yaml")
    parser.add_argument("first", type=dates.parse_day, help="the date of the first model")
    parser.add_argument("--days", type=int, default=7, help="the number of days of warm starts")
    arguments = parser.parse_args()
    main(arguments.config, arguments.first, arguments.days)
