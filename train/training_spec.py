"""The inputs of one training run: its settings, its partitions and one pinned version of each table.

This module does not import PyTorch, so it loads quickly, and a spec is small enough to send to other processes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hopline.config.settings import Config
from hopline.features.sample_spec import SampleSpec
from hopline.fingerprint import Fingerprints, compute_fingerprint
from hopline.results import Caveats
from hopline.schema import dates
from hopline.schema.splits import Partition, Split, SplitName
from hopline.schema.tables import ATTRIBUTE_TABLES, COUNTERS, SAMPLES
from hopline.storage.snapshot import Snapshot
from hopline.train.data.counters import NodeCounterReader
from hopline.train.data.dataset import SampleDataset
from hopline.train.data.readers import choose_reader
from hopline.train.model_spec import select_model_relations

RUNTIME_ONLY_SETTINGS = {"reader", "device", "checkpoint_minutes"}  # the `train` settings that are not fingerprinted


@dataclass(frozen=True)
class DataSplit:
    """The partitions to train, validate and test on: calendar days, or the `Split`s of a table with no time."""

    train: list[Partition]
    valid: list[Partition]
    test: list[Partition] = field(default_factory=list)

    @classmethod
    def from_last_day(cls, day: int, config: Config, test_days: int = 0) -> "DataSplit":
        """Return the split whose validation days end on `day` and are followed by `test_days` test days."""
        next_day = dates.add_days(day, 1)
        valid = dates.list_preceding_days([next_day], config.train.valid_days)
        train = dates.list_preceding_days(valid[:1], config.train.days)
        test = dates.list_days_between(next_day, dates.add_days(day, test_days))
        return cls(train, valid, test)

    @property
    def days(self) -> list[Partition]:
        return [*self.train, *self.valid, *self.test]

    @property
    def days_by_split(self) -> dict[SplitName, list[Partition]]:
        return {"train": self.train, "valid": self.valid, "test": self.test}

    @property
    def holdout(self) -> list[Partition]:
        """The test partitions, or the validation partitions if there is no test split."""
        return self.test or self.valid

    @property
    def serving_day(self) -> Partition:
        """The day after the last validation day, which is the first that the model can serve."""
        return dates.get_next_day(self.valid[-1])

    @property
    def is_dated(self) -> bool:
        return not isinstance(self.valid[-1], Split)

    def format_run_name(self, title: str) -> str:
        """Return the MLflow run name: `title`, followed by the last validation date if the data is dated."""
        return f"{title}-{self.valid[-1]}" if self.is_dated else title

    def format_days_by_split(self) -> dict[str, str]:
        """Return a description of each non-empty split, under the keys `train_days`, `valid_days` and `test_days`."""
        return {f"{name}_days": dates.format_days(days) for name, days in self.days_by_split.items() if days}


@dataclass(frozen=True)
class TrainingSpec:
    """The inputs of a training run. The constructor raises `InputError` if the graph lacks an input of the model."""

    config: Config
    sample_spec: SampleSpec
    snapshots: Mapping[str, Snapshot]  # by table name
    split: DataSplit
    undated_links: Sequence[str] = ()  # the relations whose links have no time
    later_serving_day: int | None = None  # replaces `split.serving_day` as the day that the model is exported for

    def __post_init__(self) -> None:
        select_model_relations(self.config.model.apply_preset(), self.sample_spec)

    @property
    def serving_day(self) -> Partition:
        """The day whose serving features the model is exported with. It does not affect the model's parameters."""
        return self.later_serving_day or self.split.serving_day

    @property
    def caveats(self) -> Caveats:
        sample_spec = self.sample_spec
        return Caveats(sample_spec.sampled_negatives, list(self.undated_links), sample_spec.settings.keep_unclicked)

    @property
    def fingerprint(self) -> str:
        """The fingerprint of the rows and settings that determine the model. It ignores file locations and readers."""
        model_settings = self.config.model.apply_preset().model_dump()
        train_settings = self.config.train.model_dump(exclude=RUNTIME_ONLY_SETTINGS)
        return compute_fingerprint(
            (model_settings, train_settings),
            self.split.days_by_split,
            self.get_sample_fingerprints(self.split.days),
            self.compute_attribute_fingerprint(self.split.serving_day),
        )

    def open_dataset(self, days: Sequence[Partition]) -> SampleDataset:
        counters = None
        if self.sample_spec.counters:
            files_by_day = {day: self.snapshots[COUNTERS].list_files([day]) for day in days}
            counters = NodeCounterReader(self.sample_spec.counters, files_by_day)
        return SampleDataset(
            choose_reader(self.config.train.reader), self.snapshots[SAMPLES].list_files(days), counters
        )

    def get_sample_fingerprints(self, days: Sequence[Partition]) -> Fingerprints:
        """Return the `samples` fingerprint of each partition in `days` that has rows, keyed by its stored date."""
        samples = self.snapshots[SAMPLES]
        return {int(day): samples.fingerprints[str(day)] for day in days if samples.count_rows([day])}

    def compute_attribute_fingerprint(self, day: Partition) -> str:
        """Return the fingerprint of the attribute partitions that precede `day`."""
        snapshots = [self.snapshots[table] for table in ATTRIBUTE_TABLES if getattr(self.config.sources, table)]
        fingerprints_by_table = [
            [snapshot.fingerprints[str(partition)] for partition in sorted(snapshot.files_by_day) if partition < day]
            for snapshot in snapshots
        ]
        return compute_fingerprint(fingerprints_by_table)

    def collect_parameters(self) -> dict[str, Any]:
        """Return the nested MLflow parameters that are needed to reproduce the run."""
        from hopline.train.heads.registry import resolve_head_options  # deferred, because it imports PyTorch

        parameters = self.config.model_dump(exclude={"mlflow", "compare", "promote", "daily", "clean"})
        parameters["model"] = resolve_head_options(self.config.model).model_dump()
        # This mapping is keyed by feature names, some of which MLflow rejects as parameter names.
        parameters["model"]["feature_coding"] = repr(self.config.model.feature_coding)
        parameters["train"]["reader"] = choose_reader(self.config.train.reader)
        parameters["table_version"] = {table: snapshot.version for table, snapshot in self.snapshots.items()}
        return parameters | self.split.format_days_by_split()
