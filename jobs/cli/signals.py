"""Stop a command on SIGINT or SIGTERM, with the exit status 128 plus the signal's number."""

import os
import shutil
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Timer, current_thread, main_thread
from typing import NoReturn

from hopline.etl.spark.java import is_under_spark_submit
from hopline.runtime import request_sigterm_on_parent_exit
from hopline.storage.temporary_files import get_job_directory

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
UNWIND_TIMEOUT_SECONDS = 3
STDERR_DESCRIPTOR = 2


@contextmanager
def exit_on_stop_signal() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on the first signal, and exit once the block has unwound.

    Unwinding cancels the Spark jobs, ends the MLflow run and releases the locks. If it takes more than
    `UNWIND_TIMEOUT_SECONDS`, or a second signal arrives, the process exits without joining its threads. Every commit
    is atomic, so the lake stays consistent.
    """
    received: list[int] = []

    def handle_signal(number: int, _frame: object) -> NoReturn:
        if received:
            _exit_immediately(received[0])
        received.append(number)
        with suppress(OSError):  # spark-submit, which reads the output, may have exited.
            os.write(STDERR_DESCRIPTOR, f"hopline: stopped by {signal.Signals(number).name}\n".encode())
        # Py4J and joblib print the traceback of each interrupted call.
        os.dup2(os.open(os.devnull, os.O_WRONLY), STDERR_DESCRIPTOR)
        timer = Timer(UNWIND_TIMEOUT_SECONDS, _exit_immediately, [number])
        timer.daemon = True
        timer.start()
        raise KeyboardInterrupt

    # A shell starts a background job with SIGINT ignored. Only the main thread can set a handler.
    numbers = [number for number in STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    if current_thread() is not main_thread():
        numbers = []
    previous_handlers = {number: signal.signal(number, handle_signal) for number in numbers}
    if is_under_spark_submit():  # It does not forward SIGTERM.
        request_sigterm_on_parent_exit()
    try:
        yield
    except Exception:
        if is_under_spark_submit() and not received:
            time.sleep(UNWIND_TIMEOUT_SECONDS)  # A JVM that received SIGTERM fails its jobs just before it exits.
        raise
    finally:
        if received:  # A library may have replaced `KeyboardInterrupt` with another exception.
            _terminate_children()
            sys.exit(128 + received[0])
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _exit_immediately(signal_number: int) -> NoReturn:
    try:
        _terminate_children()
        shutil.rmtree(get_job_directory(), ignore_errors=True)
    finally:
        os._exit(128 + signal_number)


def _terminate_children() -> None:
    """Stop Spark's JVM and any worker processes. A JVM that is still starting would never notice the exit."""
    for children_file in Path("/proc/self/task").glob("*/children"):
        with suppress(OSError):  # The thread has ended.
            for pid in children_file.read_text().split():
                os.kill(int(pid), signal.SIGTERM)
