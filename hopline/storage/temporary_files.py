"""Temporary files that their process locks with `flock`, so that `hopline clean` deletes only those of dead jobs."""

import atexit
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from uuid import uuid4

JOB_DIRECTORY_PREFIX = "hopline-job-"
UUID_PATTERN = "[0-9a-f]" * 32  # a glob pattern and a regular expression for `uuid4().hex`


@cache
def get_job_directory() -> Path:
    """Return this process's directory in the system's temporary directory. It is created once, and deleted at exit."""
    path, _ = _create_locked_path(f"{tempfile.gettempdir()}/{JOB_DIRECTORY_PREFIX}", is_directory=True)
    owner_pid = os.getpid()

    @atexit.register
    def delete_directory() -> None:
        if os.getpid() == owner_pid:  # A forked process inherits the exit handlers.
            shutil.rmtree(path, ignore_errors=True)

    return path


@contextmanager
def create_temporary_directory() -> Iterator[str]:
    """Create a directory that is deleted on exit, or by `hopline clean` if this process is killed."""
    path, descriptor = _create_locked_path(f"{tempfile.gettempdir()}/{JOB_DIRECTORY_PREFIX}", is_directory=True)
    try:
        yield str(path)
    finally:
        shutil.rmtree(path, ignore_errors=True)
        os.close(descriptor)


@contextmanager
def redirect_temporary_files() -> Iterator[None]:
    """Make the job directory the default temporary directory, so that it also holds the files of libraries."""
    previous_directory = tempfile.gettempdir()
    tempfile.tempdir = str(get_job_directory())
    try:
        yield
    finally:
        tempfile.tempdir = previous_directory


@contextmanager
def reserve_temporary_file(prefix: str) -> Iterator[str]:
    """Create and lock the local file `<prefix><uuid>`. It is deleted on exit, unless it has been renamed."""
    Path(prefix).parent.mkdir(parents=True, exist_ok=True)
    path, descriptor = _create_locked_path(prefix, is_directory=False)
    try:
        yield str(path)
    finally:
        path.unlink(missing_ok=True)
        os.close(descriptor)


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` if it is missing, and protect it from `delete_if_unlocked`."""
    directory.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield
    finally:
        os.close(descriptor)


def list_job_directories() -> list[Path]:
    """Return the job directories of this user's live and dead jobs."""
    directories = []
    for path in get_job_directory().parent.glob(JOB_DIRECTORY_PREFIX + UUID_PATTERN):
        with suppress(FileNotFoundError):
            if path.lstat().st_uid == os.getuid() and not path.is_symlink():
                directories.append(path)
    return directories


def delete_if_unlocked(path: Path, dry_run: bool) -> bool:
    """Delete the file or directory `path` unless a process has locked it, and return whether it was unlocked."""
    with suppress(FileNotFoundError, BlockingIOError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            # A directory's users share their lock. NFS allows only a shared lock on a file that is open for reading.
            fcntl.flock(descriptor, (fcntl.LOCK_EX if path.is_dir() else fcntl.LOCK_SH) | fcntl.LOCK_NB)
            if not dry_run:
                (shutil.rmtree if path.is_dir() else os.unlink)(path)
            return True
        finally:
            os.close(descriptor)
    return False


def _create_locked_path(prefix: str, is_directory: bool) -> tuple[Path, int]:
    """Create `<prefix><uuid>`, and return it with the descriptor that holds its lock."""
    while True:  # `delete_if_unlocked` can delete the path between its creation and its lock.
        path = Path(prefix + uuid4().hex)
        if is_directory:
            path.mkdir(0o700)
        else:
            path.touch()
        with suppress(FileNotFoundError):
            descriptor = os.open(path, os.O_RDONLY if is_directory else os.O_WRONLY)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if path.exists():
                return path, descriptor
            os.close(descriptor)
