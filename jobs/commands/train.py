"""`hopline train`."""

from dataclasses import replace

from hopline.config.settings import Config
from hopline.jobs.commands.date_arguments import Day, apply_training_range, warn_if_no_logs
from hopline.jobs.pipeline.context import open_context
from hopline.jobs.pipeline.model_inputs import prepare_training_data
from hopline.train.heads.registry import resolve_head_options
from hopline.train.tracking.challenger import TrainResult, train_challenger


def run_train(config: Config, date: Day | None = None, first: Day | None = None) -> TrainResult:
    config, last_day = apply_training_range(config, first, date)
    resolve_head_options(config.model)  # reports invalid options before any Spark job starts
    with open_context(config) as context:
        # Only a table with no time takes no date, and it has test rows to report on.
        split = context.plan.create_split(last_day, test_day_count=0 if last_day else 1)
        training_spec = prepare_training_data(context, split, with_serving_features=True)
        warn_if_no_logs(context, context.plan.request_table, split.valid)
    return replace(train_challenger(training_spec), generated_data=bool(config.demo_logs))
