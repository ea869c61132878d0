"""Plan the rollups of a table of daily sums, and the partitions that cover a window. `graph.rollups` explains them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from hopline.fingerprint import Fingerprints, compute_fingerprint
from hopline.graph import rollups
from hopline.graph.rollups import EdgePartition
from hopline.schema import dates
from hopline.schema.splits import Partition, Split


@dataclass(frozen=True)
class RollupPartitions:
    """Some partitions of a table of blocks or totals, with the inputs of each."""

    table: str
    relations: list[str]  # empty except for edges
    inputs: dict[int, list[EdgePartition]] = field(default_factory=dict)
    fingerprints: Fingerprints = field(default_factory=dict)

    def add(self, day: int, inputs: list[EdgePartition], daily_fingerprints: Fingerprints) -> None:
        """Add the partition `day`. `daily_fingerprints` has every day that `inputs` cover."""
        self.inputs[day] = inputs
        self.fingerprints[day] = compute_fingerprint(self.relations, daily_fingerprints)


class WindowedTable(ABC):
    daily_table: str

    @property
    def tables(self) -> list[str]:
        """The table of daily sums, and every rollup table."""
        block_tables = map(self._get_block_table, rollups.BLOCK_DAYS)
        return [self.daily_table, *block_tables, *map(self._get_total_table, self._long_windows)]

    def list_window_partitions(self, end_day: int, window_days: int) -> list[EdgePartition]:
        """Return the non-empty partitions that together cover the `window_days` before `end_day`."""
        first_day = dates.add_days(end_day, -window_days)
        days = [day for day in self._daily_fingerprints if first_day <= day < end_day or day == Split.UNDATED]
        total_start, total_end = rollups.get_total_range(end_day, window_days)
        days_outside_total = [day for day in days if not total_start <= day < total_end]
        is_long = window_days > rollups.MAX_SHORT_WINDOW_DAYS
        if is_long and len(days) - len(days_outside_total) > 2 * rollups.TOTAL_DAYS:
            total = EdgePartition(self._get_total_table(window_days), total_end)
            return [total, *self._list_daily_partitions(days_outside_total)]
        return self._list_daily_partitions(days)

    def plan_rollups(self, days: Sequence[int]) -> list[RollupPartitions]:
        """Return the blocks, and then the totals, that the windows of `days` need."""
        block_relations = self._list_rollup_relations(self._long_windows)
        blocks = {size: RollupPartitions(self._get_block_table(size), block_relations) for size in rollups.BLOCK_DAYS}
        partitions = {
            partition for window in self._iter_windows(days) for partition in self.list_window_partitions(*window)
        }
        totals = []
        for window_days in self._long_windows:
            total = RollupPartitions(self._get_total_table(window_days), self._list_rollup_relations([window_days]))
            for partition in partitions:
                if partition.table == total.table:
                    self._add_total(total, blocks, partition.day, window_days)
            totals.append(total)
        return [*blocks.values(), *totals]

    def _add_total(
        self, total: RollupPartitions, blocks: dict[int, RollupPartitions], end_day: int, window_days: int
    ) -> None:
        """Add the total that ends before `end_day`, and the blocks that it is summed from."""
        total_range = rollups.get_total_range(end_day, window_days)
        inputs: list[EdgePartition] = []
        total_fingerprints: Fingerprints = {}
        for (size, first_day), days in rollups.select_rollup_blocks(*total_range, [*self._daily_fingerprints]).items():
            fingerprints = {day: self._daily_fingerprints[day] for day in days}
            if size > 1:
                blocks[size].add(first_day, self._list_daily_partitions(days), fingerprints)
            inputs.append(EdgePartition(blocks[size].table if size > 1 else self.daily_table, first_day))
            total_fingerprints |= fingerprints
        total.add(end_day, inputs, total_fingerprints)

    def _iter_windows(self, days: Iterable[int]) -> Iterator[tuple[int, int]]:
        """Yield the arguments of `list_window_partitions` for each window of `days` that may have a total."""
        return ((day, window_days) for day in days for window_days in self._long_windows)

    def _list_rollup_relations(self, window_lengths: Sequence[int]) -> list[str]:
        return []

    def _list_daily_partitions(self, days: Sequence[Partition]) -> list[EdgePartition]:
        return [EdgePartition(self.daily_table, day) for day in days]

    def _get_block_table(self, block_days: int) -> str:
        return self._get_table_name(f"blocks{block_days}")

    def _get_total_table(self, window_days: int) -> str:
        return self._get_table_name(f"totals{window_days}")

    @abstractmethod
    def _get_table_name(self, prefix: str) -> str: ...

    @property
    @abstractmethod
    def _long_windows(self) -> list[int]:
        """The window lengths that have totals."""

    @property
    @abstractmethod
    def _daily_fingerprints(self) -> Fingerprints:
        """The fingerprint of each partition of `daily_table` that has rows, in ascending order."""
