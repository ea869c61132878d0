"""Keep the valid rows of new files while they are indexed, so that the same job need not read those files again."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from uuid import uuid4

from hopline.schema.tables import SPARK_CHECKPOINT_DIRECTORY
from hopline.storage.data_files import WrittenFile
from hopline.storage.filesystem import resolve_filesystem


@dataclass(frozen=True)
class StagedDay:
    """The data files under `directory` that have the valid rows of some parts of one day, and no other rows."""

    keys: frozenset[int]  # of the parts
    directory: str
    files: Sequence[WrittenFile]

    def is_usable(self, stored_keys: Collection[int]) -> bool:
        """Return whether the files still exist, and all their parts are among those that the day will store."""
        filesystem, path = resolve_filesystem(self.directory)
        return self.keys.issubset(stored_keys) and all(filesystem.exists(f"{path}/{file.path}") for file in self.files)

    def move_files(self, table_uri: str) -> Sequence[WrittenFile]:
        """Move the files into the directory of a table, and return them."""
        (filesystem, path), (_, table_path) = resolve_filesystem(self.directory), resolve_filesystem(table_uri)
        for file in self.files:
            filesystem.makedirs(f"{table_path}/{file.path}".rpartition("/")[0], exist_ok=True)
            filesystem.mv(f"{path}/{file.path}", f"{table_path}/{file.path}")
        return self.files


@contextmanager
def open_shared_directory(lake_root: str) -> Iterator[str]:
    """Yield the URI of a directory that the executors can access. It is created on demand, and deleted on exit."""
    directory = f"{lake_root}/{SPARK_CHECKPOINT_DIRECTORY}/{uuid4()}"
    try:
        yield directory
    finally:
        filesystem, path = resolve_filesystem(directory)
        with suppress(FileNotFoundError):
            filesystem.rm(path, recursive=True)
