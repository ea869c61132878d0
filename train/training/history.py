"""The results of the epochs of one training run, and early stopping."""

from dataclasses import dataclass, field, replace
from statistics import harmonic_mean

from hopline.config.settings import TrainSettings
from hopline.train.evaluation.metrics import EvaluationResult


@dataclass(frozen=True)
class EpochResult:
    number: int  # starts at 1
    train_loss: float  # the mean log loss
    rows_per_second: float  # the training candidates, divided by the time spent on reading, training and validation
    valid: EvaluationResult  # the best of the epoch's validations
    validation_number: int = 1  # which of the `train.validations_per_epoch` validations that is, starting at 1

    @property
    def selection_value(self) -> float:
        return self.valid.metrics[self.valid.selection_metric]

    @property
    def sort_key(self) -> tuple[float, float]:
        """The selection metric, and the pooled AUC to break a tie, as when every request is ranked correctly."""
        return self.selection_value, self.valid.metrics["auc"]


@dataclass(frozen=True)
class TrainingHistory:
    epochs: list[EpochResult] = field(default_factory=list)

    @property
    def best_epoch(self) -> EpochResult:
        """The first epoch with the highest value of the selection metric on the validation days."""
        return max(self.epochs, key=lambda epoch: epoch.sort_key)

    @property
    def rows_per_second(self) -> float:
        return harmonic_mean(epoch.rows_per_second for epoch in self.epochs)

    def record_validation(self, result: EpochResult) -> bool:
        """Add a validation to its epoch, which keeps its best one, and return whether it is the best of all so far."""
        is_best = not self.epochs or result.sort_key > self.best_epoch.sort_key
        if self.epochs and self.epochs[-1].number == result.number:
            earlier = self.epochs.pop()
            if earlier.sort_key >= result.sort_key:
                result = replace(result, valid=earlier.valid, validation_number=earlier.validation_number)
        self.epochs.append(result)
        return is_best

    def has_stalled(self, settings: TrainSettings, validation_number: int) -> bool:
        """Return whether the last epoch's `validation_number` is at least `train.patience` epochs after the best."""
        best_epoch, per_epoch = self.best_epoch, settings.validations_per_epoch
        distance = (len(self.epochs) - best_epoch.number) * per_epoch + validation_number - best_epoch.validation_number
        return distance >= settings.patience * per_epoch

    def should_stop(self, settings: TrainSettings) -> bool:
        """Return whether training ends after the last epoch, because of `train.epochs` or `train.patience`."""
        if len(self.epochs) == settings.epochs:
            return True
        return bool(self.epochs) and self.has_stalled(settings, settings.validations_per_epoch)
