"""Account for every row that a source's files have for some days."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from hopline.etl.ingestion.rejects import assign_reject_days
from hopline.etl.ingestion.source_index import SourceIndex
from hopline.etl.sources.tables import SKIPPED
from hopline.schema.splits import Partition, Split
from hopline.storage.snapshot import Snapshot


@dataclass(frozen=True)
class RowCounts:
    """`read` is the sum of `stored`, `filtered`, `deduplicated` and `rejected`."""

    read: int
    stored: int
    filtered: int
    deduplicated: int
    rejected: int
    retained: int  # the table's other rows, whose files are gone

    def __str__(self) -> str:
        return (
            f"{self.read:,} rows read = {self.stored:,} stored + {self.filtered:,} filtered + "
            f"{self.deduplicated:,} deduplicated + {self.rejected:,} rejected"
        ) + (f"; {self.retained:,} retained from earlier files" if self.retained else "")


def count_source_rows(index: SourceIndex, snapshot: Snapshot, days: Collection[Partition]) -> RowCounts:
    """Compare the index with `snapshot`, in which `days` must be up to date.

    A valid row that is not stored is a duplicate, because the writer does not commit a partition that lacks any other.
    """
    reject_days = assign_reject_days(index)
    counts_by_reason: dict[str | None, int] = defaultdict(int)
    for entry in index.all_statistics:
        if (reject_days.get(entry.file, Split.UNDATED) if entry.day is None else entry.day) in days:
            counts_by_reason[entry.reason] += entry.row_count
    stored_count = sum(
        min(snapshot.count_rows([day]), sum(part.row_count for part in content.current_parts.values()))
        for day, content in index.days.items()
        if day in days
    )
    read_count = sum(counts_by_reason.values())
    valid_count, filtered_count = counts_by_reason[None], counts_by_reason[SKIPPED]
    return RowCounts(
        read=read_count,
        stored=stored_count,
        filtered=filtered_count,
        deduplicated=valid_count - stored_count,
        rejected=read_count - valid_count - filtered_count,
        retained=snapshot.count_rows(list(days)) - stored_count,
    )
