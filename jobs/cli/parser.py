"""The commands and their options. An option's `dest` is a parameter of the command's function."""

from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from operator import methodcaller
from pathlib import Path
from typing import Any, NamedTuple

from hopline.jobs.cli import output

Option = Callable[[ArgumentParser], object]


class Command(NamedTuple):
    help: str
    function: str  # `module:name`, which is imported only when the command runs
    format_result: Callable[[Any], list[str]]
    options: Sequence[Option] = ()
    loads_config: bool = True  # if so, the function receives `config` in place of --config and --set


def declare_option(*flags: str, **settings: Any) -> Option:
    return methodcaller("add_argument", *flags, **settings)


def declare_setting_option(flag: str, key: str, help: str) -> Option:
    """Declare an option that is short for `--set key=N`."""
    return declare_option(
        flag, dest="overrides", action="append", default=[], type=f"{key}={{}}".format, metavar="N", help=help
    )


DATE = declare_option("--date", metavar="DAY", help="20210607 or 2021-06-07")  # a table with no time takes none
REQUIRED_DATE = declare_option("--date", required=True, metavar="DAY", help="20210607 or 2021-06-07")
FROM = declare_option("--from", dest="first", metavar="DAY", help="the first day of a range that ends with --date")
CONFIG = declare_option(
    "--config", dest="config_file", default="hopline.yaml", metavar="FILE", help="default: %(default)s"
)
SET = declare_option(
    "--set", dest="overrides", action="append", default=[], metavar="KEY=VALUE", help="override a setting"
)
JSON = declare_option("--json", dest="as_json", action="store_true", help="print the result as one JSON object")

COMMANDS = {
    "setup": Command(
        "install the Delta and GraphFrames jars, and configure Spark",
        "hopline.jobs.commands.setup:run_setup",
        output.format_setup,
        [declare_option("--s3", action="store_true", help="also install the jars for S3 (560 MB)")],
        loads_config=False,
    ),
    "init": Command(
        "inspect your files, and write a configuration for them",
        "hopline.jobs.init.command:run_init",
        output.format_init,
        [
            declare_option("paths", nargs="+", metavar="FILE", help="files, directories, patterns or Delta tables"),
            CONFIG,
            SET,
        ],
        loads_config=False,
    ),
    "schema": Command(
        "print the configuration's JSON Schema, for editors",
        "hopline.jobs.commands.schema:run_schema",
        output.format_schema,
        loads_config=False,
    ),
    "pack": Command(
        "archive the libraries that jobs send to a cluster's executors",
        "hopline.jobs.commands.setup:run_pack",
        output.format_pack,
        [declare_option("--scoring", action="store_true", help="add PyTorch, for 'hopline score'")],
        loads_config=False,
    ),
    "demo": Command(
        "run the whole pipeline on generated logs",
        "hopline.jobs.commands.demo:run_demo",
        output.format_demo,
        [declare_option("--scenario", choices=("shop", "travel"), default="shop", help="default: %(default)s"), SET],
        loads_config=False,
    ),
    "ingest": Command(
        "validate the sources, and write them as tables partitioned by day",
        "hopline.jobs.commands.build:run_ingest",
        output.format_build,
        [
            DATE,
            FROM,
            declare_option(
                "--drop-stored",
                action="append",
                default=[],
                metavar="SOURCE",
                help="drop the stored rows that this source's files no longer have; repeatable",
            ),
        ],
    ),
    "graph": Command(
        "build the graph that a day uses, from the days before it",
        "hopline.jobs.commands.build:run_graph",
        output.format_build,
        [REQUIRED_DATE, FROM],
    ),
    "samples": Command(
        "build a day's training rows",
        "hopline.jobs.commands.build:run_samples",
        output.format_build,
        [DATE, FROM],
    ),
    "train": Command(
        "train up to a day, and register the model as the challenger",
        "hopline.jobs.commands.train:run_train",
        output.format_train,
        [DATE, FROM],
    ),
    "promote": Command(
        "make the challenger the champion, if it passes the gate on a day that neither has seen",
        "hopline.jobs.commands.promote:run_promote",
        output.format_promote,
        [
            DATE,
            FROM,
            declare_option("--model", help="a version to evaluate instead of the challenger, even one rolled back"),
            declare_option("--alone", action="store_true", help="evaluate it as a first model, ignoring the champion"),
        ],
    ),
    "rollback": Command(
        "restore the previous champion, with the current neighbor lists",
        "hopline.jobs.commands.promote:run_rollback",
        output.format_rollback,
    ),
    "daily": Command(
        "build, train and promote once a day's logs are complete; the default day is yesterday",
        "hopline.jobs.commands.daily:run_daily",
        output.format_daily,
        [DATE, FROM],
    ),
    "status": Command(
        "show which days are built, stale or missing, and the models in use",
        "hopline.jobs.commands.status:run_status",
        output.format_status,
        [DATE, FROM],
    ),
    "clean": Command(
        "expire old days, compact small files and delete unused ones",
        "hopline.jobs.commands.clean:run_clean",
        output.format_clean,
        [DATE, declare_option("--dry-run", action="store_true", help="report the changes without making them")],
    ),
    "score": Command(
        "score a day's requests with that day's graph",
        "hopline.jobs.commands.score:run_score",
        output.format_score,
        [
            DATE,
            FROM,
            declare_option("--model", help="champion (the default, once there is one), challenger or a version"),
        ],
    ),
    "neighbors": Command(
        "print a node's neighbor lists for a day, and draw its neighborhood",
        "hopline.jobs.commands.neighbors:run_neighbors",
        output.format_neighbors,
        [
            declare_option("node", metavar="ID", help="a user, an item or a query"),
            REQUIRED_DATE,
            FROM,
            declare_option("--type", choices=("user", "item", "query"), help="default: every type that has the id"),
            declare_option("--output", type=Path, metavar="FILE", help="the page; default: in the working directory"),
        ],
    ),
    "compare": Command(
        "train several models up to a day, and compare them on the days after it",
        "hopline.jobs.commands.compare:run_compare",
        output.format_compare,
        [
            declare_option(
                "models",
                nargs="*",
                metavar="MODEL",
                help="a preset or a name from compare.models, with any settings, as in 'base samples.history=50'; "
                "the first is the baseline",
            ),
            DATE,
            FROM,
            declare_option("--grid", action="append", default=[], metavar="KEY=A,B", help="try each value; repeatable"),
            declare_setting_option("--seeds", "compare.seeds", "the number of runs of each model"),
            declare_setting_option("--test-days", "compare.test_days", "days after --date; 0 compares on validation"),
        ],
    ),
}


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="hopline", description="From behavior logs to graphs to a ranking model.")
    subparsers = parser.add_subparsers(dest="command_name", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=command.help, description=command.help)
        for add_option in (*command.options, *([CONFIG, SET] if command.loads_config else []), JSON):
            add_option(subparser)
    return parser
