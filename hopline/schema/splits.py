"""The partitions that hold rows with no date."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Literal, TypeAlias

SplitName = Literal["train", "valid", "test"]


class Split(IntEnum):
    """A partition that is not a calendar day. Its value is stored in `date`, where it sorts before every day."""

    UNDATED = 0  # the rows of a source that has no time column
    TRAIN = 1  # TRAIN, VALID and TEST hold the samples of a `table` source that has no time column
    VALID = 2
    TEST = 3

    @property
    def description(self) -> str:
        return "undated" if self is Split.UNDATED else f"the {self.name.lower()} rows"


Partition: TypeAlias = int | Split  # an int is a calendar day, as yyyymmdd
SPLITS_BY_NAME: dict[SplitName, Split] = {"train": Split.TRAIN, "valid": Split.VALID, "test": Split.TEST}


def to_partition(stored_date: int) -> Partition:
    """Convert a value of a table's `date` column. Call it wherever such a value is read from the lake."""
    return Split(stored_date) if stored_date <= Split.TEST else stored_date


def filter_calendar_days(partitions: Iterable[Partition]) -> list[int]:
    return [partition for partition in partitions if not isinstance(partition, Split)]
