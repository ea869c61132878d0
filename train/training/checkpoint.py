"""The checkpoint file from which an interrupted training run resumes."""

import time
from typing import Any

import torch

from hopline.storage.filesystem import open_atomic_writer, resolve_filesystem


class Checkpoint:
    """One checkpoint file, on local disk or in an object store, which each save replaces atomically."""

    def __init__(self, uri: str, interval_minutes: float) -> None:
        self._uri = uri
        self._filesystem, self._path = resolve_filesystem(uri)
        self._interval_seconds = 60 * interval_minutes
        self._last_save_time = time.monotonic()

    @property
    def is_due(self) -> bool:
        """Whether `interval_minutes` have passed since the last save, or since construction."""
        return time.monotonic() - self._last_save_time >= self._interval_seconds

    def load(self) -> dict[str, Any] | None:
        """Return the saved state with its tensors on the CPU, or None if the file does not exist."""
        if not self._filesystem.exists(self._path):
            return None
        with self._filesystem.open(self._path) as file:
            return torch.load(file, "cpu", weights_only=True)

    def save(self, state: dict[str, Any]) -> None:
        with open_atomic_writer(self._uri) as file:
            torch.save(state, file)
        self._last_save_time = time.monotonic()

    def remove(self) -> None:
        if self._filesystem.exists(self._path):
            self._filesystem.rm(self._path)
