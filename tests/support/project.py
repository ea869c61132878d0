"""A project directory with logs and a configuration file, and helpers for its rows and requests."""

import io
import logging
from collections import defaultdict
from contextlib import contextmanager, redirect_stdout
from datetime import UTC, timedelta

import pyarrow.parquet as pq
import pytest
import yaml
from deltalake import DeltaTable

import hopline
from hopline.config.loader import load_config
from hopline.jobs import cli
from tests.reference import naive
from tests.support.random_logs import write_csv


class ProjectDirectory:
    def __init__(self, directory):
        self.directory = directory
        self.config_file = directory / "hopline.yaml"

    def write_file(self, name, content):
        """Write `content`, which is text, bytes or a list of CSV rows, and return the file's path."""
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, list):
            write_csv(path, content)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def configure(self, *overrides, **settings):
        """Return the configuration with `overrides` (KEY=VALUE) applied. Any `settings` replace the whole file."""
        self._write_settings(settings)
        return load_config(self.config_file, overrides)

    def open(self, *overrides, **settings):
        """Return a `hopline.Project` with the configuration that `configure` returns."""
        self._write_settings(settings)
        return hopline.Project(self.config_file, overrides)

    def run_command(self, *arguments, overrides=()):
        """Run a `hopline` command on this project in the current process, and return its standard output."""
        options = [f"--config={self.config_file}", *(f"--set={override}" for override in overrides)]
        with preserve_logging(), redirect_stdout(io.StringIO()) as stdout:
            cli.main([*arguments, *options])
        return stdout.getvalue()

    def read_table(self, name, day=None, lake="lake"):
        """Return the current rows of a table, or of one `day` of it, without using Spark or hopline."""
        files = DeltaTable(self.directory / lake / name).file_uris()
        rows = [row for file in files for row in pq.ParquetFile(file).read().to_pylist()]
        return [row for row in rows if day in (None, row["date"])]

    def get_table_versions(self):
        table_paths = (path for path in (self.directory / "lake").iterdir() if (path / "_delta_log").exists())
        return {path.name: DeltaTable(path).version() for path in table_paths}

    def _write_settings(self, settings):
        if settings:
            self.write_file(self.config_file.name, yaml.safe_dump(settings, sort_keys=False))


@contextmanager
def preserve_logging():
    """Restore the `hopline` logger on exit, because the command line reconfigures it for the whole process."""
    logger = logging.getLogger("hopline")
    handlers, level, propagate = list(logger.handlers), logger.level, logger.propagate
    try:
        yield
    finally:
        logger.handlers = handlers
        logger.setLevel(level)
        logger.propagate = propagate


def build_online_requests(impressions, events, features=lambda rows: {}):
    """Build requests as an online system sends them: with raw ids and every earlier event, including duplicates.

    `features` maps the impression rows of one request to its additional fields.
    """
    rows_by_request = defaultdict(list)
    for row in impressions:
        rows_by_request[row["request"]].append(row)
    events = [clean | {"raw": raw} for clean, raw in zip(naive.clean_rows(events, UTC), events, strict=True)]

    requests = []
    for request_id, rows in rows_by_request.items():
        user = rows[0]["user"]
        request_time = min(row["time"] for row in rows)
        request = {
            "request": request_id,
            "user": user,
            "query": rows[0]["query"],
            "candidates": [row["item"] for row in rows],
        }
        earlier_events = [event for event in events if event["user"] == user and event["time"] < request_time]
        for node_type in ("query", "item"):
            history = naive.sort_newest_first(earlier_events, node_type)
            request[f"{node_type}_history"] = [event["raw"][node_type] for event in history]
            request[f"{node_type}_age"] = [(request_time - event["time"]) // timedelta(seconds=1) for event in history]
            if "event_type" in events[0]:
                request[f"{node_type}_event_type"] = [event["event_type"] for event in history]
        requests.append(request | features(rows))
    return requests


def capture_input_error(function, *arguments):
    """Return the message of the `InputError` that the call must raise."""
    with pytest.raises(hopline.InputError) as raised:
        function(*arguments)
    return str(raised.value)


def sort_rows(rows):
    return sorted(rows, key=repr)
