import pytest

from tests.support import signals
from tests.support.training import train_and_get_auc


@pytest.mark.parametrize("user_ids", [False, True])
def test_user_ids_are_learned_only_when_enabled(tmp_path, user_ids):
    model = {"name": "fm", "user_ids": user_ids}
    spec = signals.make_training_spec(tmp_path, signals.plant_user_id_signal, model=model, samples={"habits": False})
    assert (train_and_get_auc(spec) > 0.7) == user_ids
