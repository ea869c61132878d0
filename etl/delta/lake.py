"""Read and overwrite partitions of the lake's Delta tables, and find the partitions that are stale."""

import copy
import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, reduce
from operator import and_
from uuid import uuid4

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from hopline.etl.delta.writer import write_partitions
from hopline.etl.spark.session import start_spark
from hopline.fingerprint import Fingerprints
from hopline.schema.dates import format_days
from hopline.schema.splits import Partition
from hopline.schema.tables import ISOLATED_DIRECTORY, PRIVATE_DIRECTORY, SPARK_CHECKPOINT_DIRECTORY
from hopline.spark import ArrowFrame, format_ddl, is_local
from hopline.storage.data_files import DataFile, WrittenFile
from hopline.storage.filesystem import is_remote, resolve_filesystem
from hopline.storage.locks import acquire_lock
from hopline.storage.snapshot import Snapshot
from hopline.storage.temporary_files import get_job_directory

log = logging.getLogger(__name__)

DEFAULT_FILE_BYTES = 128 << 20  # the in-memory size of the rows of one data file

# A scope holds the column values that select one writer's rows in a partition that several writers share.
Scope = Mapping[str, str | int]


class Lake:
    """The Delta tables under `root`. Each table is read at a cached snapshot until this object writes to it.

    `with_s3` must be set if the lake or any source is on S3.
    """

    def __init__(self, root: str, timezone: str, with_s3: bool = False) -> None:
        self.root = root
        self._timezone = timezone
        self._with_s3 = with_s3
        self._redirected_roots: dict[str, str] = {}  # by table
        self._snapshots: dict[str, Snapshot] = {}  # by table URI

    def redirect_tables(self, directories: Mapping[str, str]) -> "Lake":
        """Return a view of this lake that stores each table in `directories` in that isolated directory.

        Writes through the view leave the public tables of the same names unchanged.
        """
        # The shallow copy shares the snapshot cache, so each object sees the other's writes.
        view = copy.copy(self)
        view._redirected_roots = {table: self._get_isolated_root(directory) for table, directory in directories.items()}
        return view

    def create_isolated_lake(self, directory: str, shared_tables: Iterable[str]) -> "Lake":
        """Return a view of this lake that stores every table but `shared_tables` in the isolated `directory`."""
        view = copy.copy(self)
        view.root = self._get_isolated_root(directory)
        view._redirected_roots = dict.fromkeys(shared_tables, self.root)
        return view

    @cached_property
    def spark(self) -> SparkSession:
        """The Spark session. It starts on first use, so a command with nothing to build needs no JVM."""
        return start_spark(self._timezone, self._with_s3)

    @contextmanager
    def acquire_write_lock(self) -> Iterator[None]:
        """Exclude other writers, and discard the cached snapshots.

        Each commit repeats all fingerprints of the snapshot that its writer loaded, so concurrent writers would lose
        each other's fingerprints.
        """
        with acquire_lock(f"{self.root}/{PRIVATE_DIRECTORY}/lock", f"the lake {self.root}"):
            self._snapshots.clear()
            yield

    @contextmanager
    def open_checkpoint_directory(self) -> Iterator[None]:
        """Set a temporary checkpoint directory for Spark, unless the user has set one.

        A cluster needs a shared directory, so there it is inside the lake.
        """
        context = self.spark.sparkContext
        if context.getCheckpointDir():
            yield
            return
        parent = get_job_directory() if is_local(self.spark) else f"{self.root}/{SPARK_CHECKPOINT_DIRECTORY}"
        directory = f"{parent}/hopline-{uuid4()}"
        context.setCheckpointDir(directory if is_remote(directory) else f"file://{directory}")
        try:
            yield
        finally:
            context.setCheckpointDir(None)  # type: ignore[arg-type]
            filesystem, path = resolve_filesystem(directory)
            with suppress(FileNotFoundError):  # An object store has no empty directories.
                filesystem.rm(path, recursive=True)

    def get_snapshot(self, table: str) -> Snapshot:
        uri = self._get_table_uri(table)
        if uri not in self._snapshots:
            self._snapshots[uri] = Snapshot.load_latest(self._get_table_root(table), table)
        return self._snapshots[uri]

    def find_stale_partitions(self, table: str, expected: Fingerprints, scope: Scope | None = None) -> Fingerprints:
        """Return the entries of `expected` that differ from the stored fingerprints.

        An empty fingerprint means that the partition has no rows.
        """
        stored = self.get_snapshot(table).fingerprints
        return {
            partition: fingerprint
            for partition, fingerprint in expected.items()
            if stored.get(_format_fingerprint_key(partition, scope), "") != fingerprint
        }

    def read_partitions(self, table: str, partitions: Sequence[Partition], schema: str) -> DataFrame:
        """Read the columns in the DDL `schema` from the cached snapshot. A partition that was never built is empty."""
        snapshot = self.get_snapshot(table)
        return read_data_files(self.spark, snapshot.uri, snapshot.list_files(partitions), schema)

    def overwrite_partitions(
        self,
        table: str,
        rows: DataFrame | ArrowFrame,
        fingerprints: Fingerprints,
        scope: Scope | None = None,
        file_bytes: int = DEFAULT_FILE_BYTES,
        manifest_ids: Mapping[Partition, str] | None = None,
        min_row_counts: Mapping[Partition, int] | None = None,
        more_rows: Sequence[ArrowFrame] = (),
        written_files: Sequence[WrittenFile] = (),
    ) -> None:
        """Replace the partitions in `fingerprints` with `rows`, in one commit that also stores the fingerprints.

        If `scope` is given, its columns are added to `rows`, and existing rows outside the scope are preserved.
        `file_bytes` is the target in-memory size of the rows of each data file. The commit also stores
        `manifest_ids`. It is not made if a partition has fewer rows than `min_row_counts` gives. `more_rows`
        have the schema of `rows`, and are written with them without passing through the JVM as a union would.
        `written_files` have further rows, and are already in the table's directory.
        """
        partitions = list(fingerprints)
        if scope:
            assert isinstance(rows, DataFrame)
            rows = rows.withColumns({column: F.lit(value) for column, value in scope.items()})
            is_in_scope = reduce(and_, (F.col(column) == value for column, value in scope.items()))
            rows = rows.unionByName(self.read_partitions(table, partitions, format_ddl(rows)).where(~is_in_scope))
        if isinstance(rows, DataFrame):
            rows = ArrowFrame.from_spark(rows)
        fingerprints_by_key = {
            _format_fingerprint_key(partition, scope): fingerprint for partition, fingerprint in fingerprints.items()
        }
        snapshot = self.get_snapshot(table)
        if modified_days := snapshot.intact_versions.keys() & partitions:
            log.warning("another tool changed %s (%s), so it is written again", table, format_days(modified_days))
        commit_metadata = snapshot.record_write(fingerprints_by_key, manifest_ids or {}).format_metadata()
        min_row_counts = dict.fromkeys(partitions, 0) | dict(min_row_counts or {})
        write_partitions([rows, *more_rows], min_row_counts, snapshot, commit_metadata, file_bytes, written_files)
        del self._snapshots[snapshot.uri]

    def _get_isolated_root(self, directory: str) -> str:
        return f"{self.root}/{ISOLATED_DIRECTORY}/{directory}"

    def _get_table_root(self, table: str) -> str:
        return self._redirected_roots.get(table, self.root)

    def _get_table_uri(self, table: str) -> str:
        return f"{self._get_table_root(table)}/{table}"


def read_data_files(spark: SparkSession, table_uri: str, files: Iterable[DataFile], schema: str) -> DataFrame:
    """Read the columns in the DDL `schema` from some files of a table."""
    # A snapshot has already listed the files. Spark's Delta reader would run an extra job to list them again.
    paths = escape_glob(file.uri for file in files)
    reader = spark.read.schema(schema).option("basePath", table_uri)
    return reader.parquet(*paths) if paths else create_empty_frame(spark, schema)


def create_empty_frame(spark: SparkSession, schema: str) -> DataFrame:
    # The limit lets the optimizer remove the scan, so no Python worker starts.
    return spark.createDataFrame([], schema).limit(0)


def escape_glob(paths: Iterable[str]) -> list[str]:
    """Escape the glob characters in `paths`, because Spark reads every path as a pattern."""
    return [re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", path) for path in paths]


def _format_fingerprint_key(partition: Partition, scope: Scope | None) -> str:
    """Return the key of a fingerprint in the commit metadata, such as `20210614` or `20210614/events`."""
    scope_values = scope.values() if scope else ()
    return "/".join(map(str, (partition, *scope_values)))
