"""`hopline compare`."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from hopline.config.settings import Config
from hopline.jobs.commands.date_arguments import Day, apply_training_range, warn_if_no_logs
from hopline.jobs.commands.trial_configs import expand_trial_configs
from hopline.jobs.pipeline.context import fork_context, open_context
from hopline.jobs.pipeline.model_inputs import prepare_training_data
from hopline.schema.tables import ISOLATED_DIRECTORY
from hopline.storage.temporary_files import lock_directory
from hopline.train.comparison.run import run_comparison
from hopline.train.comparison.summary import CompareResult


def run_compare(
    config: Config,
    date: Day | None = None,
    first: Day | None = None,
    models: Sequence[str] = (),
    grid: Sequence[str] = (),
) -> CompareResult:
    """Compare `models` over `grid`, both written as on the command line. Validation ends with `date`."""
    config, last_day = apply_training_range(config, first, date)
    trial_configs = expand_trial_configs(config, models, grid)
    test_day_count = config.train.valid_days if config.compare.test_days is None else config.compare.test_days
    with ExitStack() as directory_locks:
        with open_context(config) as context:
            # Every model's settings are validated before any table is built.
            trial_contexts = {name: fork_context(context, trial) for name, trial in trial_configs.items()}
            training_specs = {}
            for name, trial_context in trial_contexts.items():
                split = trial_context.plan.create_split(last_day, test_day_count)
                training_specs[name] = prepare_training_data(trial_context, split, with_serving_features=False)
            warn_if_no_logs(context, context.plan.request_table, split.holdout)
            # The lake is not locked during training, so `clean` could otherwise delete the private tables.
            for directory in Path(config.lake, ISOLATED_DIRECTORY).glob("*"):
                directory_locks.enter_context(lock_directory(directory))
        return replace(run_comparison(training_specs, config.compare), generated_data=bool(config.demo_logs))
