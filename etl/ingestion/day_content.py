"""The types that describe which source rows one partition of a source table holds, or should hold.

The field names of `Manifest`, `Part` and `FileExtent` are a storage format.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from hopline.fingerprint import compute_fingerprint
from hopline.schema.splits import Partition
from hopline.storage.data_files import DataFile

FILE_KEY = "file_key"  # the column of a source table that holds the `Part.key` of each row
ANONYMOUS_KEY_FACTOR = 1_000_000  # Rows that no longer belong to a file name have their day times this as their key.
MIN_DISTINCTIVE_ROW_COUNT = 20
VECTOR_SLOT_COUNT = -1


@dataclass(frozen=True)
class FileExtent:
    """Where the rows of one version of a file lie in time, whether they are valid or not."""

    byte_count: int
    row_count: int
    first_day: int
    median_day: int
    last_day: int
    first_time: int
    last_time: int
    rows_to_median_day: int


@dataclass(frozen=True)
class Part:
    """The valid rows that one file has for one day. Times are microseconds since the epoch."""

    file: str | None  # relative to the lake, so a project can move; None if the name is unknown or has been reused
    key: int | None  # None if the rows are not stored, because another part contains them
    row_count: int
    digest: int
    roles: list[str] = field(default_factory=list)
    first_time: int = 0
    last_time: int = 0
    extent: FileExtent | None = None
    copy_index: int = 0  # distinguishes the parts of one day that have equal rows by chance

    @property
    def content(self) -> tuple[int, int, int]:
        """A value that is equal for two deliveries of the same rows."""
        return self.row_count, self.digest, self.copy_index


@dataclass(frozen=True)
class Manifest:
    """The parts of one stored partition, and the settings that they were parsed with."""

    fingerprint: str
    parts: list[Part]
    settings: str  # a fingerprint
    timezone: str
    feature_slots: list[tuple[str, int]]  # in packing order; a number has 0 slots, and a vector `VECTOR_SLOT_COUNT`
    has_keys: bool = True  # False if the rows do not say which part they belong to, as in lake format 1
    joined: dict[str, str] = field(default_factory=dict)  # fingerprints of the other rows that these were joined with


@dataclass(frozen=True)
class DayContent:
    """What one partition should hold: the rows of the source's current files, and any stored rows that it retains."""

    fingerprint: str
    row_count: int  # an upper bound until the partition is written
    manifest_id: str | None
    current_parts: Mapping[str, Part]  # by the URI of the file, without duplicates
    duplicate_parts: Sequence[Part]
    retained_parts: Sequence[Part]
    stored: Manifest  # It describes `stored_files`, and is empty for a new partition.
    stored_files: Sequence[DataFile] = ()
    # For a new version of a source that has no time, the files of all earlier versions.
    earlier_files: Sequence[DataFile] | None = None
    joined: dict[str, str] = field(default_factory=dict)  # as in `Manifest`

    @property
    def parts(self) -> list[Part]:
        return [*self.current_parts.values(), *self.retained_parts]

    @property
    def roles(self) -> set[str]:
        return {role for part in self.parts for role in part.roles}


def is_distinctive(row_count: int, first_time: int, last_time: int) -> bool:
    """Return whether rows with this count and time span cannot be equal to other rows by chance."""
    return first_time < last_time or row_count >= MIN_DISTINCTIVE_ROW_COUNT


def merge_parts(day: Partition, parts: Sequence[Part]) -> Part:
    """Return one anonymous part that stands for the rows of all `parts`."""
    roles = sorted({role for part in parts for role in part.roles})
    first_time, last_time = min(part.first_time for part in parts), max(part.last_time for part in parts)
    return Part(None, day * ANONYMOUS_KEY_FACTOR, *_sum_contents(parts), roles, first_time, last_time)


def compute_content_fingerprint(parts: Iterable[Part]) -> str:
    """Return a fingerprint of the rows of `parts`, however they are divided among files. It is empty for no rows."""
    row_count, digest = _sum_contents(parts)
    return compute_fingerprint(row_count, digest) if row_count else ""


def _sum_contents(parts: Iterable[Part]) -> tuple[int, int]:
    contents = {part.content for part in parts}
    return sum(content[0] for content in contents), sum(content[1] for content in contents)
