"""The steps that bring the tables of titles up to date."""

from functools import partial

from hopline.etl.delta.lake import Lake
from hopline.etl.ingestion.source_index import SourceIndex
from hopline.etl.ingestion.titles import compute_title_fingerprints, read_source_titles
from hopline.fingerprint import Fingerprints
from hopline.jobs.pipeline.build_report import BuildReport, write_table
from hopline.jobs.pipeline.context import PipelineContext
from hopline.jobs.pipeline.scheduler import Step
from hopline.schema.tables import TITLE_TABLES


def plan_title_steps(context: PipelineContext) -> list[Step[BuildReport]]:
    """Return a step for each stale table. A stored partition that no source file corresponds to is emptied."""
    lake, steps = context.lake, []
    for source_name, table in TITLE_TABLES.items():
        if index := context.source_indexes.get(source_name):
            expected = compute_title_fingerprints(index)
            stored = dict.fromkeys(lake.get_snapshot(table).files_by_day, "")
            if stale := lake.find_stale_partitions(table, stored | expected):
                steps.append(Step(table, (), partial(_write_titles, lake, table, index, stale)))
    return steps


def _write_titles(lake: Lake, table: str, index: SourceIndex, stale: Fingerprints) -> BuildReport:
    partitions = [partition for partition, fingerprint in stale.items() if fingerprint]
    return write_table(lake, table, read_source_titles(lake.spark, index, partitions), stale)
