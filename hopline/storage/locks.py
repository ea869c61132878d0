"""Exclusive locks between processes. A lock becomes available again if its holder is killed."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from filelock import FileLock, Timeout

from hopline.errors import InputError
from hopline.storage.filesystem import is_remote
from hopline.storage.lease import Lease

log = logging.getLogger(__name__)


@contextmanager
def acquire_lock(uri: str, resource_name: str) -> Iterator[None]:
    """Hold the lock at `uri`, first waiting for any live holder. Messages refer to it as `resource_name`."""
    lock = Lease(uri) if is_remote(uri) else _LocalLock(uri)
    try:
        lock.acquire(on_wait=partial(log.info, "waiting for another job on %s", resource_name))
    except OSError as error:
        raise InputError(f"cannot write to {resource_name}: {error.strerror or error}") from None
    try:
        yield
    finally:
        lock.release()


class _LocalLock:
    """A file lock with the interface of `Lease`. The operating system releases it when its process dies."""

    def __init__(self, path: str) -> None:
        self._lock = FileLock(path)

    def acquire(self, on_wait: Callable[[], None]) -> None:
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            on_wait()
            self._lock.acquire()

    def release(self) -> None:
        self._lock.release()
