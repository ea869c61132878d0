"""A lease-based lock for object stores, which have no locks but can create a file only if it does not exist.

A process acquires the lock by creating the file with the next generation number. It rewrites that file with a random
heartbeat while it holds the lock, and empties the file to release it. If the heartbeat does not change for
`LEASE_SECONDS`, the holder is presumed dead. The protocol never compares the clocks of two machines.
"""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePosixPath
from threading import Event, Thread
from uuid import uuid4

from hopline.storage.filesystem import resolve_filesystem

log = logging.getLogger(__name__)

LEASE_SECONDS = 60.0
POLLS_PER_LEASE = 12  # heartbeats by the holder, and polls by waiters, per LEASE_SECONDS


class Lease:
    """A single-use lock whose generation files are in the directory `uri`."""

    def __init__(self, uri: str) -> None:
        self._filesystem, self._directory = resolve_filesystem(uri)
        self._generation = 0
        self._released = Event()
        self._heartbeat_thread = Thread(target=self._send_heartbeats, daemon=True)

    def acquire(self, on_wait: Callable[[], None]) -> None:
        """Block until the lock is acquired. Call `on_wait` once if it is held at the first poll."""
        previous_state = None
        last_change_time = 0.0
        while True:
            state = self._read_latest_state()
            generation, heartbeat = state
            if state != previous_state:
                if heartbeat and previous_state is None:
                    on_wait()
                previous_state = state
                last_change_time = time.monotonic()
            is_available = not heartbeat or time.monotonic() - last_change_time > LEASE_SECONDS
            if is_available and self._claim_generation(generation + 1):
                self._heartbeat_thread.start()
                return
            time.sleep(LEASE_SECONDS / POLLS_PER_LEASE)

    def release(self) -> None:
        self._released.set()
        self._heartbeat_thread.join()
        self._filesystem.pipe_file(self._get_path(self._generation), b"")

    def _claim_generation(self, generation: int) -> bool:
        """Try to create the file of `generation`, and return whether this process now holds the lock."""
        try:
            self._filesystem.pipe_file(self._get_path(generation), uuid4().bytes, mode="create")
        except OSError:  # Stores raise different errors for an existing file, so check whether another process won.
            latest_generation, _ = self._read_latest_state()
            if latest_generation < generation:
                raise
            return False
        *older_generations, self._generation = self._list_generations()
        if self._generation != generation:
            # This process was delayed for so long that another one claimed `generation`, and its file was deleted.
            return False
        for older_generation in older_generations:
            self._filesystem.rm_file(self._get_path(older_generation))
        return True

    def _send_heartbeats(self) -> None:
        while not self._released.wait(LEASE_SECONDS / POLLS_PER_LEASE):
            try:
                self._filesystem.pipe_file(self._get_path(self._generation), uuid4().bytes)
            except Exception as error:  # The next attempt can still succeed before the lease expires.
                log.warning("could not renew the lock %s: %s", self._directory, error)

    def _read_latest_state(self) -> tuple[int, bytes]:
        """Return the latest generation and its heartbeat, which is empty if the lock is free."""
        while generations := self._list_generations():
            with suppress(FileNotFoundError):  # The next holder deleted the file after the listing.
                return generations[-1], self._filesystem.cat_file(self._get_path(generations[-1]))
        return 0, b""

    def _list_generations(self) -> list[int]:
        return sorted(int(PurePosixPath(path).name) for path in self._filesystem.find(self._directory))

    def _get_path(self, generation: int) -> str:
        return f"{self._directory}/{generation}"
