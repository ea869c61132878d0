import pytest

from hopline.config.settings import Config
from hopline.errors import InputError
from hopline.jobs.commands.compare import expand_trial_configs

NAMED_MODELS = {"base": None, "long one": {"model.name": "din", "samples.history": 50, "grid": {"model.dim": [8, 32]}}}
MANY_VALUES = ",".join(map(str, range(1, 99)))


def create_config(**sections):
    return Config(sources={"events": {"path": "logs"}}, **sections)


def test_grid_expands_only_the_models_that_it_affects():
    grid = ["model.aggregator=mean,hgcn", "model.relations=[i2i],[q2q, q2i]"]
    trials = expand_trial_configs(create_config(), grid=grid)
    assert list(trials) == [
        "base",
        "graph_context aggregator=mean relations=[i2i]",
        "graph_context aggregator=mean relations=[q2q,q2i]",
        "graph_context aggregator=hgcn relations=[i2i]",
        "graph_context aggregator=hgcn relations=[q2q,q2i]",
    ]
    last_model = list(trials.values())[-1].model
    assert (last_model.aggregator, last_model.relations) == ("hgcn", ["q2q", "q2i"])


def test_models_default_to_compare_models():
    config = create_config(model={"dropout": 0.1}, compare={"models": NAMED_MODELS})
    assert list(expand_trial_configs(config)) == ["base", "long one dim=8", "long one dim=32"]


def test_model_arguments_inherit_the_file_settings():
    config = create_config(model={"dropout": 0.1}, compare={"models": NAMED_MODELS})
    models = ["can samples.history=9", "long one", "base model.co_action=true samples.history=9"]
    trials = expand_trial_configs(config, models)
    assert [(trial.model.name, trial.model.dropout, trial.samples.history) for trial in trials.values()] == [
        ("can", 0.1, 9),
        ("din", 0.1, 50),
        ("din", 0.1, 50),
    ]


def test_model_setting_overrides_the_grid():
    trials = expand_trial_configs(create_config(), ["base model.dim=4", "din"], ["model.dim=8,16"])
    assert list(trials) == ["base model.dim=4", "din dim=8", "din dim=16"]


@pytest.mark.parametrize(
    ("models", "grid", "message"),
    [
        (["base", "dienn"], [], "unknown model 'dienn'; did you mean 'dien'"),
        (["base", "base"], [], "only base to compare"),
        (["base", "din model.dmi=3"], [], "din model.dmi=3: model: unknown key 'dmi'"),
        (["base", "din samples.negatives=9"], [], "must be the same for all"),
        (["base", "din lake=other"], [], "'lake' cannot vary"),
        (["base", "din 'x"], [], "No closing quotation"),
        ([], ["model.dim"], "key=value"),
        ([], ["model.dim="], "needs a list of values"),
        ([], [f"model.dim={MANY_VALUES}", f"train.epochs={MANY_VALUES}"], "the limit"),
    ],
)
def test_invalid_models_or_grid_are_rejected(models, grid, message):
    with pytest.raises(InputError, match=message):
        expand_trial_configs(create_config(), models, grid)
