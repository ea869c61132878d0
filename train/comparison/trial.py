"""A trial trains one model with one seed and scores the holdout days. It can run in a worker process."""

from dataclasses import dataclass

from hopline.errors import InputError
from hopline.train.evaluation.evaluate import score_holdout
from hopline.train.evaluation.metrics import ScoredCandidates
from hopline.train.training.run import TrainingResult, TrainingRun
from hopline.train.training_spec import TrainingSpec


@dataclass(frozen=True)
class TrialResult:
    training: TrainingResult
    holdout: ScoredCandidates


def run_trial(model_name: str, spec: TrainingSpec) -> TrialResult:
    try:
        training = TrainingRun(spec, None)
        training_result = training.run()
    except InputError as error:
        raise InputError(f"{model_name}: {error}") from None
    return TrialResult(training_result, score_holdout(training.ranker, spec))
