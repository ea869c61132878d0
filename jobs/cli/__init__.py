"""The `hopline` command. It imports Spark and PyTorch only for a command that needs them."""

import json
import logging
import os
import sys
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any

from hopline.errors import InputError
from hopline.etl.spark.java import is_under_spark_submit
from hopline.formatting import format_caveats
from hopline.jobs.cli.parser import COMMANDS, build_parser
from hopline.jobs.cli.signals import exit_on_stop_signal
from hopline.results import CommandResult, to_json
from hopline.runtime import import_without_gc
from hopline.storage.temporary_files import redirect_temporary_files


def main(arguments: Sequence[str] | None = None) -> None:
    with exit_on_stop_signal():
        _run_on_rank(vars(build_parser().parse_args(arguments)))


def run_script(command: str) -> None:
    """Run `command` with the arguments of a `spark-submit` script."""
    main([command, *sys.argv[1:]])


def _run_on_rank(options: dict[str, Any]) -> None:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "LOCAL_RANK" not in os.environ:
        _run_and_print(**options)
        return

    # Under torchrun, the first process runs the command, and the others only train when it tells them to.
    from hopline.train.training import distributed

    with distributed.open_process_group():
        if distributed.get_rank() == 0:
            _run_and_print(**options)
        else:
            distributed.run_worker_loop()


def _run_and_print(command_name: str, as_json: bool, **options: Any) -> None:
    # spark-submit merges standard error into standard output, where progress messages would corrupt the JSON.
    _configure_logging(logging.ERROR if as_json and is_under_spark_submit() else logging.INFO)
    command = COMMANDS[command_name]
    try:
        if command.loads_config:
            from hopline.config.loader import load_config

            options["config"] = load_config(options.pop("config_file"), options.pop("overrides"))
        with redirect_temporary_files():
            import_without_gc(command.function.partition(":")[0])
            result: CommandResult = resolve_name(command.function)(**options)
        if as_json:
            print(json.dumps(to_json(result)), flush=True)
        else:
            print(*command.format_result(result), *format_caveats(None, result.generated_data), sep="\n", flush=True)
    except Exception as error:
        from hopline.jobs.cli.disk_space import describe_full_disk

        message = describe_full_disk(error, options.get("config"))
        if not message and not isinstance(error, InputError):
            raise
        print(f"hopline: {message or error}", file=sys.stderr)
        sys.exit(2)


def _configure_logging(level: int) -> None:
    logger = logging.getLogger("hopline")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.setLevel(level)
    logger.propagate = False  # otherwise each line appears twice once a library gives the root logger a handler
