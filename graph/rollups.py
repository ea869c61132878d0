"""Select the rollups (stored sums of daily edges) that cover a window of days.

The window of day D contains days before D, and never D itself. There are two kinds of rollup:

- A block sums an aligned range of 8 or 64 days, and is computed once.
- A total sums, from blocks, the days that stay in a window for 8 consecutive days.

A long window reads one total and the 7 single days at its two ends. Nothing is ever subtracted, so a late file
rebuilds only the rollups that contain its day, and rounding errors do not accumulate.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hopline.schema.dates import add_days, to_date
from hopline.schema.relations import Relation
from hopline.schema.splits import Partition

MAX_SHORT_WINDOW_DAYS = 32  # A window of up to this length gains too little from a total.
TOTAL_DAYS = 8  # the number of consecutive days whose windows share one total
BLOCK_DAYS = (64, TOTAL_DAYS)  # the block sizes, largest first


@dataclass(frozen=True, order=True)
class EdgePartition:
    """One partition of an edge table: the edges of `day`, a block that starts on it, or a total that ends before it."""

    table: str
    day: Partition


WindowPartitions = Mapping[tuple[int, Relation], Sequence[EdgePartition]]  # the partitions to sum, by day and relation


def get_block_start(day: int, block_size: int) -> int:
    """Return the first day of the block of `block_size` days that contains `day`."""
    return add_days(day, -(to_date(day).toordinal() % block_size))


def get_total_range(day: int, window_days: int) -> tuple[int, int]:
    """Return the first day and the exclusive end day of the total in the window of `day`."""
    end_day = get_block_start(day, TOTAL_DAYS)
    return add_days(end_day, TOTAL_DAYS - 1 - window_days), end_day


def select_rollup_blocks(first_day: int, end_day: int, source_days: Sequence[int]) -> dict[tuple[int, int], list[int]]:
    """Cover the `source_days` from `first_day` to `end_day` (exclusive) with the largest blocks inside that range.

    Return the source days in each block, keyed by the block's size and first day. A single day has size 1, and it
    replaces a block that would contain no other source day.
    """
    days_by_block = defaultdict(list)
    for day in source_days:
        if first_day <= day < end_day:
            days_by_block[_find_largest_block(day, first_day, end_day)].append(day)
    return {block if len(days) > 1 else (1, days[0]): days for block, days in days_by_block.items()}


def _find_largest_block(day: int, first_day: int, end_day: int) -> tuple[int, int]:
    """Return the size and first day of the largest block that contains `day` and lies within the range."""
    for block_size in BLOCK_DAYS:
        block_start = get_block_start(day, block_size)
        if first_day <= block_start < get_block_start(end_day, block_size):
            return block_size, block_start
    return 1, day
