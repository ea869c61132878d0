"""Checks of the lease-based lock that apply to every kind of object store."""

import time
from concurrent.futures import ThreadPoolExecutor

from hopline.storage import lease
from hopline.storage.filesystem import resolve_filesystem
from hopline.storage.locks import acquire_lock

SECONDS = 2.0  # The duration of a lease during these checks.


def check_exclusion(uri, monkeypatch):
    """Assert that five threads hold the lock in turn, although the first must renew its lease to keep it."""
    monkeypatch.setattr(lease, "LEASE_SECONDS", SECONDS)
    holder_log = []  # Each thread appends its index on entry and on exit.

    def hold_lock(thread_index):
        with acquire_lock(uri, "the test resource"):
            holder_log.append(thread_index)
            is_first_holder = len(holder_log) == 1
            time.sleep(1.5 * SECONDS if is_first_holder else 0.05)
            holder_log.append(thread_index)

    with ThreadPoolExecutor(5) as executor:
        list(executor.map(hold_lock, range(5)))
    assert holder_log[::2] == holder_log[1::2]
    assert sorted(holder_log[::2]) == list(range(5))
    filesystem, path = resolve_filesystem(uri)
    assert len(filesystem.find(path)) == 1


def check_takeover(uri, monkeypatch):
    """Assert that a lease with no heartbeat is replaced by the next generation, but only after it has expired."""
    monkeypatch.setattr(lease, "LEASE_SECONDS", SECONDS)
    filesystem, path = resolve_filesystem(uri)
    filesystem.pipe_file(f"{path}/9", b"the last heartbeat of a crashed process")
    start_time = time.monotonic()
    with acquire_lock(uri, "the test resource"):
        assert time.monotonic() - start_time > SECONDS
        assert [file.rpartition("/")[2] for file in filesystem.find(path)] == ["10"]
