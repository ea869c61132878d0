import signal
import time
from threading import Barrier, main_thread

import pytest

from hopline.etl.delta.lake import Lake
from hopline.jobs.pipeline.scheduler import Step, run_steps


@pytest.fixture
def lake(spark, tmp_path):
    return Lake(str(tmp_path), "UTC")


def test_steps_run_after_their_dependencies(lake):
    order = []
    dependencies = {"samples": ["graph", "events"], "graph": ["edges", "up_to_date"], "edges": ["events"], "events": []}
    steps = [
        Step(name, names, lambda name=name: order.append(name) or len(name)) for name, names in dependencies.items()
    ]
    assert run_steps(lake, steps) == {"events": 6, "edges": 5, "graph": 5, "samples": 7}
    assert order == ["events", "edges", "graph", "samples"]


def test_independent_steps_run_concurrently(lake):
    barrier = Barrier(2, timeout=30)
    assert sorted(run_steps(lake, [Step(name, [], barrier.wait) for name in "ab"]).values()) == [0, 1]


def test_failure_stops_dependent_steps(lake):
    started = []
    steps = [Step("edges", [], lambda: 1 / 0), Step("graph", ["edges"], lambda: started.append("graph"))]
    with pytest.raises(ZeroDivisionError):
        run_steps(lake, steps)
    assert started == []


def test_no_steps_start_no_spark(tmp_path):
    lake = Lake(str(tmp_path), "UTC")
    assert run_steps(lake, []) == {}
    assert "spark" not in vars(lake)


def test_interrupt_cancels_spark_jobs_before_it_propagates(lake):
    outcomes = []

    def run_long_job():
        signal.pthread_kill(main_thread().ident, signal.SIGUSR1)
        with pytest.raises(Exception, match="cancelled"):
            lake.spark.range(0, 10**11, 1, 1).selectExpr("max(hash(id))").collect()
        outcomes.append("cancelled")

    previous_handler = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_steps(lake, [Step("events", [], lambda: time.sleep(0.2) or run_long_job())])
    finally:
        signal.signal(signal.SIGUSR1, previous_handler)
    assert outcomes == ["cancelled"]
