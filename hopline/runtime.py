"""Process-wide settings for the command, Spark's Python workers and the trainer."""

import ctypes
import gc
import platform
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from threading import current_thread, main_thread
from zipimport import zipimporter

# These are the mallopt() parameter numbers from malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
PR_SET_PDEATHSIG = 1  # from linux/prctl.h


@cache
def configure_malloc() -> None:
    """Make glibc reuse freed memory.

    By default it returns each large array to the operating system, so the next one page-faults on every page.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)  # the largest value that glibc accepts
        libc.mallopt(M_TRIM_THRESHOLD, 256 << 20)


@cache
def import_without_gc(module_name: str) -> None:
    """Import a module with the garbage collector off, and exclude the existing objects from later collections.

    PyTorch, pandas and MLflow create about a million objects that live until the process exits.
    """
    gc.disable()
    try:
        import_module(module_name)
        gc.freeze()
    finally:
        gc.enable()


def freeze_imported_objects() -> None:
    """Exclude the existing objects from garbage collection, if a module was imported since the last call.

    A Spark worker runs a full collection after each task, which would otherwise take longer than a small task does.
    """
    _freeze_objects(len(sys.modules))


@cache
def _freeze_objects(_module_count: int) -> None:
    gc.freeze()


@contextmanager
def ignore_sigint() -> Iterator[None]:
    """Ignore SIGINT in the block. A process that starts in it always does, so Ctrl-C reaches only its parent."""
    if current_thread() is not main_thread():  # Only the main thread can set a handler.
        yield
        return
    previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def request_sigterm_on_parent_exit() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)


def clear_zip_importer_cache() -> None:
    """Remove the cached zip importers.

    Before each task, Spark makes every cached importer reread its archive's index, which takes longer than a small
    task does.
    """
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimporter):
            del sys.path_importer_cache[path]
