"""Tell a corrected file from a rotated one, when a file has other rows than it had under the same name."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate

from hopline.etl.ingestion.day_content import FileExtent, Part
from hopline.etl.ingestion.source_index import FileDayStatistics
from hopline.schema.dates import MICROS_PER_SECOND, SECONDS_PER_DAY


@dataclass(frozen=True)
class FileVersion:
    """The dated rows of one file, whether they are valid or not."""

    extent: FileExtent
    row_counts: Counter[int]  # by day

    def corrects(self, part: Part, day: int, has_new_settings: bool) -> bool:
        """Return whether this version replaces `part`, which an earlier version of the file had for `day`.

        Otherwise the file has been rotated: it has dropped its oldest rows, and the lake retains them.
        """
        old, new = part.extent, self.extent
        assert old is not None
        if has_new_settings and new.byte_count == old.byte_count:
            return True  # The same bytes are parsed differently.
        if self._has_only_new_times(old):
            return True
        return day in self.row_counts and not (self._has_lost_most_rows(old) or self._has_lost_start(part, day))

    def _has_only_new_times(self, old: FileExtent) -> bool:
        """Detect corrected times, which move rows to other days: a few wrong dates, or a wrong time zone."""
        new = self.extent
        if new.row_count != old.row_count or old.median_day not in self.row_counts or new.first_time > old.last_time:
            return False
        shift = new.last_time - old.last_time
        is_zone_change = shift == new.first_time - old.first_time and shift < SECONDS_PER_DAY * MICROS_PER_SECOND
        return shift <= 0 or is_zone_change

    def _has_lost_most_rows(self, old: FileExtent) -> bool:
        """Detect a file that was started again. A few late rows in it may still belong to earlier days."""
        remaining_count = sum(count for day, count in self.row_counts.items() if day <= old.median_day)
        return self.extent.median_day > old.median_day and 2 * remaining_count < old.rows_to_median_day

    def _has_lost_start(self, part: Part, day: int) -> bool:
        """Detect a sliding window whose start has moved into `day`."""
        old, new = part.extent, self.extent
        assert old is not None
        if new.first_day != day or new.first_time <= part.first_time:
            return False
        has_moved_within_day = (
            2 * new.first_time > part.first_time + part.last_time and new.last_time > old.last_time > 0
        )
        return old.first_day < day or new.last_day > old.last_day or has_moved_within_day


def summarize_files(statistics: Iterable[FileDayStatistics], file_sizes: Mapping[str, int]) -> dict[str, FileVersion]:
    """Return the version of each file that has rows with a day, by URI."""
    entries_by_file = defaultdict(list)
    for entry in statistics:
        if entry.day is not None:
            entries_by_file[entry.file].append(entry)
    return {file: _summarize_file(entries, file_sizes.get(file, 0)) for file, entries in entries_by_file.items()}


def _summarize_file(entries: list[FileDayStatistics], byte_count: int) -> FileVersion:
    row_counts: Counter[int] = Counter()
    for entry in entries:
        row_counts[int(entry.day or 0)] += entry.row_count
    days, row_count = sorted(row_counts), row_counts.total()
    cumulative_counts = zip(days, accumulate(row_counts[day] for day in days), strict=True)
    median_day, rows_to_median_day = next((day, count) for day, count in cumulative_counts if 2 * count >= row_count)
    times = min(entry.first_time for entry in entries), max(entry.last_time for entry in entries)
    extent = FileExtent(byte_count, row_count, days[0], median_day, days[-1], *times, rows_to_median_day)
    return FileVersion(extent, row_counts)
