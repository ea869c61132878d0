"""Run Spark jobs concurrently, in the order that their declared dependencies require."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Generic, TypeVar

from hopline.etl.delta.lake import Lake

Result = TypeVar("Result")

CANCEL_INTERVAL_SECONDS = 0.1


@dataclass(frozen=True)
class Step(Generic[Result]):
    name: str  # usually that of the table that it writes
    dependencies: Collection[str]  # a name that has no step is already up to date
    run: Callable[[], Result]


def run_steps(lake: Lake, steps: Sequence[Step[Result]]) -> dict[str, Result]:
    """Run each step as soon as its dependencies have finished, and return the results by name.

    Independent steps run on separate threads, so that the planning and the commit of one overlap with the tasks of
    another. After a failure no further step starts, and the error of the earliest started step is raised.
    """
    if not steps:
        return {}
    _ = lake.spark  # the session must start once, and on the calling thread
    steps_by_name = {step.name: step for step in steps}
    sorter = TopologicalSorter({step.name: steps_by_name.keys() & step.dependencies for step in steps})
    sorter.prepare()
    names: dict[Future[Result], str] = {}
    running: set[Future[Result]] = set()
    with ThreadPoolExecutor(len(steps)) as executor:
        try:
            while sorter.is_active():
                started = {executor.submit(steps_by_name[name].run): name for name in sorter.get_ready()}
                names |= started
                finished, running = wait(running | started.keys(), return_when=FIRST_COMPLETED)
                if any(future.exception() for future in finished):
                    break
                sorter.done(*(names[future] for future in finished))
            wait(names)
        except KeyboardInterrupt:
            # A step can start another Spark job, and none may commit after the caller has released the lake's lock.
            while wait(names, CANCEL_INTERVAL_SECONDS).not_done:
                lake.spark.sparkContext.cancelAllJobs()
            raise
    return {name: future.result() for future, name in names.items()}
