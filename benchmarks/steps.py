"""Time training steps of `graph_context`: a small and a large vocabulary, and streamed and prepared batches.

The script uses a GPU if PyTorch finds one, and accepts hopline's settings, such as `train.precision=bfloat16`.
"""

import argparse
import time
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from statistics import median

import numpy as np
from common import DAY, DAY_COUNT, open_temporary_directory, write_search_project

from hopline.arrays import Columns
from hopline.config.loader import load_config
from hopline.jobs.pipeline.context import open_context
from hopline.jobs.pipeline.model_inputs import prepare_training_data
from hopline.runtime import configure_malloc
from hopline.schema.dates import parse_day
from hopline.train.evaluation.evaluate import prefetch_batches
from hopline.train.features.batch import Batch, move_to_device
from hopline.train.model.ranker import Ranker
from hopline.train.training.device import choose_device
from hopline.train.training.run import TrainingRun
from hopline.train.training.trainer import Trainer, select_labels
from hopline.train.training_spec import TrainingSpec

SMALL_VOCABULARY_SIZE = 100_000
LARGE_VOCABULARY_SIZE = 10_000_000
IN_MEMORY_BATCH_COUNT = 100
ROUND_COUNT = 5  # One more round runs first, as a warm-up.


class StepTimer:
    """Runs optimizer steps on one ranker and measures their throughput."""

    def __init__(self, spec: TrainingSpec, ranker: Ranker, compile_head: bool) -> None:
        self.ranker = ranker
        self._dataset = spec.open_dataset(spec.split.train)
        self._settings = spec.config.train
        self._trainer = Trainer(ranker, self._dataset, self._dataset, self._settings, candidate_count=1)
        self._device = choose_device(self._settings.device)
        if compile_head:
            ranker.network.head.compile(dynamic=True)

    def iter_row_batches(self) -> Iterable[Columns]:
        return self._dataset.iter_batches(self.ranker.columns, self._settings.batch_size, np.random.default_rng(0))

    def measure_rows(self, row_batches: Iterable[Columns]) -> float:
        """Return the training rows per second, including the time to collate `row_batches`."""
        return self.measure_batches(prefetch_batches(self.ranker, iter(row_batches)))

    def measure_batches(self, batches: Iterable[tuple[Columns, Batch]]) -> float:
        """Return the training rows per second of one step on each of `batches`."""
        start_time = time.monotonic()
        candidate_count = 0
        for rows, batch in batches:
            labels = move_to_device(select_labels(rows).float(), self._device)
            loss = self._trainer.train_step(batch, labels, progress=0.5)
            candidate_count += len(batch.candidate_indices)
        loss.item()  # This call waits for the GPU.
        return candidate_count / (time.monotonic() - start_time)


def resize_vocabulary(ranker: Ranker, size: int) -> Ranker:
    """Return a new ranker with `size` keys: those of the log, scattered among random ones."""
    log_keys = ranker.vocabulary.keys[:size]
    random_keys = np.random.default_rng(0).integers(-(2**63), 2**63, size - len(log_keys))
    vocabulary = replace(ranker.vocabulary, keys=np.union1d(log_keys, random_keys))
    return Ranker(ranker.model_spec, vocabulary, ranker.attributes)


def report_throughput(spec: TrainingSpec, compile_head: bool) -> None:
    configure_malloc()
    ranker = TrainingRun(spec).ranker
    small_timer = StepTimer(spec, resize_vocabulary(ranker, SMALL_VOCABULARY_SIZE), compile_head)
    large_timer = StepTimer(spec, resize_vocabulary(ranker, LARGE_VOCABULARY_SIZE), compile_head)
    row_batches = list(islice(small_timer.iter_row_batches(), IN_MEMORY_BATCH_COUNT))
    prepared_batches = list(prefetch_batches(small_timer.ranker, iter(row_batches)))

    def measure_prepared_batches() -> float:
        # `replace` copies a batch without its cached tensors, so every round computes them again.
        return small_timer.measure_batches((rows, replace(batch)) for rows, batch in prepared_batches)

    measurements = {
        f"rows in memory, {SMALL_VOCABULARY_SIZE:,} ids": lambda: small_timer.measure_rows(row_batches),
        f"rows in memory, {LARGE_VOCABULARY_SIZE:,} ids": lambda: large_timer.measure_rows(row_batches),
        "batches prepared in advance": measure_prepared_batches,
        "rows streamed from the lake": lambda: small_timer.measure_rows(small_timer.iter_row_batches()),
    }
    rounds = [{title: measurement() for title, measurement in measurements.items()} for _ in range(1 + ROUND_COUNT)]
    print("| input | rows/s |\n|---|---|")
    for title in measurements:
        print(f"| {title} | {median(throughputs[title] for throughputs in rounds[1:]):,.0f} |")


def main(settings: list[str], impressions_per_day: int, compile_head: bool) -> None:
    with open_temporary_directory() as directory:
        write_search_project(directory, DAY_COUNT, impressions_per_day, seed=5, skew=1.0)
        config = load_config(directory / "hopline.yaml", ["train.device=auto", *settings])
        with open_context(config) as context:
            split = context.plan.create_split(parse_day(DAY))
            report_throughput(prepare_training_data(context, split, with_serving_features=False), compile_head)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--impressions", type=int, default=100_000, help="impressions per day")
    parser.add_argument("--compiled", action="store_true", help="compile the head with torch.compile")
    arguments = parser.parse_args()
    main(arguments.settings, arguments.impressions, arguments.compiled)
