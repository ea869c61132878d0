"""`hopline.Project`, the Python API. Methods import their commands on first use, since some take seconds to import."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphframes import GraphFrame

from hopline.config.loader import Overrides, load_config
from hopline.jobs.commands.build import run_graph, run_ingest, run_samples
from hopline.jobs.commands.date_arguments import Day
from hopline.jobs.pipeline.build import build_graph
from hopline.jobs.pipeline.context import open_context
from hopline.jobs.pipeline.graph_stage import read_graph_frame
from hopline.results import to_json
from hopline.schema.dates import parse_day

if TYPE_CHECKING:
    from hopline.train.serving.scorer import Scorer


class Project:
    """A configuration, with a method for each command that reads one.

    A command's method returns the dictionary that `--json` prints, whose keys docs/results.md lists. It first builds
    any stale partitions that it needs. Every method raises `hopline.InputError` for invalid data or settings.

    A day is `20210607`, `"2021-06-07"` or a `datetime.date`. `first`, like `--from`, starts a range of days that ends
    with `date`. A `table` source with no time takes neither.

    Attributes:
        config: The validated settings, with absolute paths.
    """

    def __init__(self, file: str | Path = "hopline.yaml", settings: Overrides = ()) -> None:
        """Load a configuration.

        Args:
            file: The configuration file. Relative paths in it are resolved against its directory.
            settings: Overrides by dotted key, as in `{"graph.top_n": 10}` or `["graph.top_n=10"]`.

        Raises:
            InputError: The file cannot be read, or a setting is invalid.
        """
        self.config = load_config(file, settings)

    def ingest(
        self, date: Day | None = None, *, first: Day | None = None, drop_stored: Sequence[str] = ()
    ) -> dict[str, Any]:
        """Validate the sources' rows for the days from `first` to `date`, and write them to the lake.

        Args:
            drop_stored: The names of the sources whose days keep only the rows that their files have now. An attribute
                source drops its earlier values on all days.

        Raises:
            InputError: A source cannot be read, or a day has more rejects than `max_reject_share` allows.
        """
        return to_json(run_ingest(self.config, date, first, drop_stored))

    def graph(self, date: Day, *, first: Day | None = None) -> dict[str, Any]:
        """Build `neighbors` and `nodes` for the days from `first` to `date`, each from the days before it.

        Raises:
            InputError: The source is a `table`, which has no graph.
        """
        return to_json(run_graph(self.config, date, first))

    def samples(self, date: Day | None = None, *, first: Day | None = None) -> dict[str, Any]:
        """Build the training rows of the days from `first` to `date`.

        Raises:
            InputError: The sources have no requests, as with only tickets or links.
        """
        return to_json(run_samples(self.config, date, first))

    def train(self, date: Day | None = None, *, first: Day | None = None) -> dict[str, Any]:
        """Train a model, and register it under the alias `challenger`.

        Args:
            date: The last validation day.
            first: The first training day. It overrides `train.days`.

        Raises:
            InputError: The training or validation days lack one of the two classes, or training diverged.
        """
        from hopline.jobs.commands.train import run_train

        return to_json(run_train(self.config, date, first))

    def compare(
        self, date: Day | None = None, models: Sequence[str] = (), *, first: Day | None = None, grid: Sequence[str] = ()
    ) -> dict[str, Any]:
        """Train several models over several seeds, and compare them on the days after `date`. None is registered.

        Args:
            date: The last validation day.
            models: Presets or names from `compare.models`, each with any settings, as in `"base samples.history=50"`.
                The first is the baseline.
            first: The first training day. It overrides `train.days`.
            grid: Values to try for every model, as in `["model.dim=16,32"]`.

        Raises:
            InputError: Fewer than two of the models differ, or a model sets a key that all must share.
        """
        from hopline.jobs.commands.compare import run_compare

        return to_json(run_compare(self.config, date, first, models, grid))

    def score(
        self, date: Day | None = None, *, first: Day | None = None, model: str | int | None = None
    ) -> dict[str, Any]:
        """Score the logged requests of the days from `first` to `date`, and write the table `scores`.

        Args:
            model: An alias or a version number. The default is the champion, or the challenger if there is none.

        Raises:
            InputError: The version does not exist, or needs a source or a feature that is not configured.
        """
        from hopline.jobs.commands.score import run_score

        return to_json(run_score(self.config, date, first, model))

    def promote(
        self, date: Day | None = None, *, first: Day | None = None, model: str | int | None = None, alone: bool = False
    ) -> dict[str, Any]:
        """Run the gate on the days from `first` to `date`, and make the challenger the champion if it passes.

        A refusal is not an error: the result's `verdict` is then `"refused"`.

        Args:
            model: The version to evaluate instead of the challenger, even one that was rolled back.
            alone: Whether to evaluate it as a first model, without comparing it with the champion.

        Raises:
            InputError: The days have no requests or fail an input check, or one of the two models was trained or
                validated on them.
        """
        from hopline.jobs.commands.promote import run_promote

        return to_json(run_promote(self.config, date, first, model, alone))

    def rollback(self) -> dict[str, Any]:
        """Restore the previous champion's parameters, with the current champion's serving features.

        Raises:
            InputError: There is no champion, or no previous one.
        """
        from hopline.jobs.commands.promote import run_rollback

        return to_json(run_rollback(self.config))

    def daily(self, date: Day | None = None, *, first: Day | None = None) -> dict[str, Any]:
        """Build the tables, give the champion the next day's features, train a challenger, and run the gate.

        Args:
            date: The day whose logs are complete, on which the gate runs. The default is yesterday.
            first: The first day of a range of tables to build as well.

        Raises:
            InputError: The logs of `date` are incomplete, or fail an input check.
        """
        from hopline.jobs.commands.daily import run_daily

        return to_json(run_daily(self.config, date, first))

    def status(self, date: Day | None = None, *, first: Day | None = None) -> dict[str, Any]:
        """Report which days up to `date` are built, stale, missing or expired, and what each alias names."""
        from hopline.jobs.commands.status import run_status

        return to_json(run_status(self.config, date, first))

    def clean(self, date: Day | None = None, *, dry_run: bool = False) -> dict[str, Any]:
        """Expire old days, compact small files, and delete unused files and checkpoints.

        Args:
            date: The day to count `clean.keep_days` back from, if it is before the last built day.
            dry_run: Whether to report the changes without making them.
        """
        from hopline.jobs.commands.clean import run_clean

        return to_json(run_clean(self.config, date, dry_run))

    def neighbors(
        self,
        node: str,
        date: Day,
        *,
        first: Day | None = None,
        type: str | None = None,
        output: str | Path | None = None,
    ) -> dict[str, Any]:
        """Return a node's statistics and neighbor lists on `date`, and write an HTML page that draws them.

        Args:
            node: The id of a user, an item or a query.
            date: The day of the graph.
            first: The first day of the charts of edge weights.
            type: `"user"`, `"item"` or `"query"`. The default is every type that has the id.
            output: The page's path. The default is a file in the working directory.

        Raises:
            InputError: The graph has no such node, or `output` cannot be written.
        """
        from hopline.jobs.commands.neighbors import run_neighbors

        return to_json(run_neighbors(self.config, str(node), date, first, type, Path(output) if output else None))

    def graph_frame(self, date: Day, *, whole: bool = False) -> GraphFrame:
        """Return the graph that `date` uses, building it first if it is stale.

        Args:
            date: The day of the graph, which is built from the days before it.
            whole: Whether to include every edge in the window, and not only the top-N lists.

        Returns:
            A GraphFrame. A vertex has its key as `id`, its id as `name`, and the other columns of `nodes`. An edge has
            `src`, `dst`, `relation` and `weight`.
        """
        day = parse_day(date)
        with open_context(self.config) as context:
            build_graph(context, [day])
            return read_graph_frame(context.lake, context.plan.graph, day, whole)

    def model(self, model: str | int | None = None) -> "Scorer":
        """Load a registered model, which scores requests without Spark.

        Args:
            model: An alias or a version number. The default is the champion, or the challenger if there is none.

        Raises:
            InputError: The version does not exist.
        """
        from hopline.train.serving.scorer import Scorer
        from hopline.train.tracking.download import download_model
        from hopline.train.tracking.registry import Registry

        registry = Registry(self.config.mlflow)
        with download_model(registry, registry.get_scoring_version(model)) as downloaded:
            return Scorer(downloaded.bundle_directory)
