"""The build plan for a `table` source, whose rows need no graph and no history."""

from collections.abc import Collection, Sequence

from hopline.config.settings import SampleSettings
from hopline.config.sources import TabularSource
from hopline.errors import InputError
from hopline.features.sample_spec import SampleSpec
from hopline.fingerprint import Fingerprints, compute_fingerprint
from hopline.jobs.planning.plan import BuildPlan
from hopline.schema.splits import SPLITS_BY_NAME, Partition, Split, filter_calendar_days
from hopline.schema.tables import SAMPLES, TABLE
from hopline.train.training_spec import DataSplit

TABULAR_SAMPLE_SETTINGS = SampleSettings(candidates_per_row=1, habits=False)


class TabularPlan(BuildPlan):
    has_graph = False
    model_tables = (SAMPLES,)

    @property
    def source(self) -> TabularSource:
        assert self._config.sources.table
        return self._config.sources.table

    @property
    def is_dated(self) -> bool:
        entries = self._indexes[TABLE].valid_statistics
        dated_files = [entry.file for entry in entries if entry.day != Split.UNDATED]
        undated_files = [entry.file for entry in entries if entry.day == Split.UNDATED]
        if dated_files and undated_files:
            raise InputError(f"sources.table: {dated_files[-1]} is split by time, and {undated_files[-1]} cannot be")
        return bool(dated_files)

    def resolve_partitions(self, days: Sequence[Partition]) -> Sequence[Partition]:
        if self.is_dated:
            return super().resolve_partitions(days)
        if filter_calendar_days(days):
            raise InputError("sources.table is not split by time, so leave out --date; or name its columns.time")
        return list(SPLITS_BY_NAME.values())

    def create_split(self, last_day: int | None, test_day_count: int = 0) -> DataSplit:
        if self.is_dated:
            return super().create_split(last_day, test_day_count)
        train, valid, test = self.resolve_partitions([last_day] if last_day else [])
        return DataSplit([train], [valid], [test] if test_day_count else [])

    def filter_days_with_requests(self, days: Sequence[Partition]) -> list[Partition]:
        return super().filter_days_with_requests(days) if self.is_dated else list(days)

    def list_training_partitions(self, split: DataSplit, written_days: Collection[Partition]) -> list[Partition]:
        self._require_role(TABLE, "label")
        return list(self.resolve_partitions(split.days))

    def list_source_days(self, days: Sequence[Partition]) -> Sequence[Partition]:
        """Return the partitions of `table` that the samples of `days` are built from."""
        return days if self.is_dated else [Split.UNDATED]

    def list_sample_source_days(
        self, days: Sequence[Partition], serving_days: Sequence[int], settings: SampleSettings
    ) -> dict[str, Sequence[Partition]]:
        return {TABLE: self.list_source_days(days)}

    def build_sample_spec(self, settings: SampleSettings) -> SampleSpec:
        slots, numbers = self.source.get_category_slots(), self.source.list_numeric_features()
        return SampleSpec(TABULAR_SAMPLE_SETTINGS, [], [], category_slots=slots, numbers=numbers, is_table=True)

    def compute_sample_fingerprints(self, days: Sequence[Partition], spec: SampleSpec) -> Fingerprints:
        rows = self._indexes[TABLE].compute_day_fingerprints(self.list_source_days(days))
        if self.is_dated:
            return {day: compute_fingerprint(TABLE, spec, rows[day]) for day in days}
        return dict.fromkeys(days, compute_fingerprint(TABLE, spec, rows, self.source.split, self.source.split_seed))
