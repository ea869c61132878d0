"""Write partitions of the lake, and report what was written."""

import logging
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from pyspark.sql import DataFrame

from hopline.etl.delta.lake import Lake
from hopline.fingerprint import Fingerprints
from hopline.schema import dates
from hopline.schema.splits import Partition, Split
from hopline.spark import ArrowFrame

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BuildReport:
    built: dict[str, list[Partition]] = field(default_factory=dict)  # the written partitions, by table
    rejected: dict[str, int] = field(default_factory=dict)  # the number of rows written to `rejects`, by source


def merge_reports(reports: Iterable[BuildReport]) -> BuildReport:
    """Combine the reports of steps that wrote different tables."""
    merged = BuildReport()
    for report in reports:
        merged.built.update(report.built)
        merged.rejected.update(report.rejected)
    return merged


def write_table(
    lake: Lake, table: str, rows: DataFrame | ArrowFrame, stale: Fingerprints, **options: Any
) -> BuildReport:
    """Overwrite the `stale` partitions of `table`, and log the duration. `options` are `overwrite_partitions`'s."""
    start_time = time.monotonic()
    lake.overwrite_partitions(table, rows, stale, **options)
    return report_write(table, stale, start_time)


def report_write(table: str, days: Collection[Partition], start_time: float) -> BuildReport:
    """Log that `days` of `table` have been written since the monotonic `start_time`."""
    description = dates.format_days([day for day in days if day != Split.UNDATED] or [Split.UNDATED])
    log.info("wrote %s (%s) in %.1f s", table, description, time.monotonic() - start_time)
    return BuildReport({table: sorted(days)})
