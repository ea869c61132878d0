"""Run training tasks on two ranks under `torchrun`. The tasks live here so that the child processes can import them."""

import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from hopline.errors import DivergedError
from hopline.train.evaluation.evaluate import evaluate_ranker
from hopline.train.evaluation.metrics import EvaluationResult
from hopline.train.model.blend import Blend
from hopline.train.training.blending import BlendReport
from hopline.train.training.history import TrainingHistory
from hopline.train.training.run import TrainingRun
from tests.support.ports import HOST, find_free_port
from tests.support.signals import VALID_DAY


class TrainedModel(NamedTuple):
    history: TrainingHistory
    weights: dict
    blend: BlendReport
    network_evaluation: EvaluationResult  # computed by a single process on all the validation rows


def train_model(spec, checkpoint=None):
    run = TrainingRun(spec)
    result = run.run(checkpoint=checkpoint)
    run.ranker.blend = Blend()
    evaluation = evaluate_ranker(run.ranker, spec.open_dataset([VALID_DAY]))
    return TrainedModel(result.history, run.ranker.network.state_dict(), result.blend, evaluation)


def catch_divergence(spec):
    """Train a model and return the message of its `DivergedError`, or an empty string if there is none."""
    try:
        TrainingRun(spec).run()
    except DivergedError as error:
        return str(error)
    return ""


def run_on_two_ranks(tasks, directory):
    """Call each function in the dictionary `tasks` on rank 0, in order.

    Return the completed process and, if it succeeded, the functions' results by name.
    """
    task_file = directory / "tasks.pickle"
    task_file.write_bytes(pickle.dumps(tasks))
    command = [
        Path(sys.executable).with_name("torchrun"),
        "--nproc-per-node=2",
        f"--master-addr={HOST}",
        f"--master-port={find_free_port()}",
        "-m",
        "tests.support.torchrun_entry",
        task_file,
    ]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    process = subprocess.run(
        command, capture_output=True, text=True, cwd=Path(__file__).parents[2], env=environment, timeout=300
    )
    return process, pickle.loads(task_file.read_bytes()) if process.returncode == 0 else None
