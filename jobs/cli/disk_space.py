"""Recognize a full disk in the exception of any library."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from hopline.config.loader import SQLITE_PREFIX
from hopline.config.settings import Config
from hopline.errors import InputError
from hopline.storage.filesystem import is_remote

# Spark, deltalake, DuckDB and MLflow keep only the text of the operating system's error.
DISK_FULL_PATTERN = re.compile(
    r"No space left on device|Disk quota exceeded|File too large|No usable temporary directory"
    r"|database or disk is full|disk I/O error"  # SQLite
    r"|\d+ requested and \d+ written|Not enough free space"  # NumPy
    r"|file write failed|inline_container.*unexpected pos"  # PyTorch
    r"|failed to offload data block"  # DuckDB
)


def describe_full_disk(error: Exception, config: Config | None) -> str | None:
    """Return a message with each output directory's free space if a full disk caused `error`, and None otherwise."""
    # An `InputError` can quote a row of the user's data.
    messages = (str(cause) for cause in _iter_exception_chain(error) if not isinstance(cause, InputError))
    match = DISK_FULL_PATTERN.search("\n".join(messages))
    if not match:
        return None
    paths = {"TMPDIR": os.environ.get("TMPDIR", "/tmp")}
    if config:
        paths |= {"lake": config.lake, "mlflow.tracking_uri": config.mlflow.tracking_uri.removeprefix(SQLITE_PREFIX)}
    lines = [
        f"{setting} ({path}) has {_get_free_bytes(Path(path).absolute()) // 10**6:,} MB free"
        for setting, path in paths.items()
        if not is_remote(path)
    ]
    return "\n  ".join([f"cannot write a file ({match[0]}); free some disk space, and run the command again", *lines])


def _iter_exception_chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _get_free_bytes(path: Path) -> int:
    return shutil.disk_usage(next(filter(Path.exists, (path, *path.parents)))).free
