"""Training, scoring, serving and comparing models on a `table` source."""

import json
import random
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from hopline.errors import InputError
from hopline.train.features.encodings import get_mean_key
from tests.reference import naive
from tests.support.mlflow_access import load_pyfunc_model
from tests.support.project import ProjectDirectory

REPOSITORY_ROOT = Path(__file__).parents[2]
TRAIN, TEST = 1, 3  # The values that the `date` column stores for these splits.
UNLABELED_COUNT = 40
FEATURES = {"town": "category", "slot": "category", "tags": "categories", "price ($)": "number", "visits": "number"}
SMALL_SOURCE = {"path": "rows.csv", "features": {"town": "category", "price": "number"}}
SCORING_SCRIPT = """
import json, sys, mlflow, pandas
mlflow.set_tracking_uri(sys.argv[1])
model = mlflow.pyfunc.load_model("models:/custom@challenger")
print(json.dumps(model.predict(pandas.read_csv("rows.csv"))["score"].tolist()))
"""


def generate_rows(row_count):
    """Return rows whose label is an XNOR of `town` and `slot`, which no linear model can fit.

    The first `UNLABELED_COUNT` rows have no label.
    """
    rng = random.Random(0)
    rows = []
    for index in range(row_count):
        row = {
            "id": f"{10**19 + index}",
            "town": rng.choice(["a", "b", " a", f"rare{index}"]),
            "slot": rng.randrange(2),
            "tags": rng.choice(["", "x", "y;x", "z; z"]),
            "price ($)": rng.choice(["", "NA", -5, 1e300, rng.random()]),
            "visits": rng.randrange(50),
        }
        label = int((row["town"] == "b") == row["slot"])
        rows.append(row | {"label": "" if index < UNLABELED_COUNT else label})
    return rows


ROWS = generate_rows(3000)


@pytest.fixture(scope="module")
def ads_project(spark, tmp_path_factory):
    project = ProjectDirectory(tmp_path_factory.mktemp("ads"))
    project.write_file("rows.csv", ROWS)
    project.open(
        sources={"table": {"path": "rows.csv", "features": FEATURES, "category_separator": ";"}},
        model={"feature_coding": {"visits": {"scale": "buckets"}, "price ($)": {"scale": "minmax"}}},
        train={"batch_size": 64, "epochs": 2},
        compare={"seeds": 1, "workers": 1},
    ).samples()
    return project


@pytest.fixture(scope="module")
def training(ads_project):
    return ads_project.open().train()


@pytest.fixture(scope="module")
def scoring(ads_project, training):
    return ads_project.open().score(model="1")


@pytest.fixture(scope="module")
def served_model(ads_project, training):
    return load_pyfunc_model(ads_project.configure(), "models:/hopline/1")


def read_splits(project):
    return {row["request"]: row["date"] for row in project.read_table("samples")}


def read_scores(project):
    return pd.DataFrame(project.read_table("scores")).set_index("request")


def read_source_frames(project):
    """Return the source rows with inferred column types, and with every cell as text."""
    path = project.directory / "rows.csv"
    return pd.read_csv(path, dtype={"id": str}), pd.read_csv(path, dtype=str, keep_default_na=False)


def test_default_split_is_8_1_1_with_unlabeled_test_rows(ads_project, training):
    splits = read_splits(ads_project)
    assert splits.keys() == {row["id"] for row in ROWS}
    assert {splits[row["id"]] for row in ROWS[:UNLABELED_COUNT]} == {TEST}
    labeled_splits = [splits[row["id"]] for row in ROWS[UNLABELED_COUNT:]]
    assert np.bincount(labeled_splits)[1:] / len(labeled_splits) == pytest.approx([0.8, 0.1, 0.1], abs=0.02)
    assert training["rows"] == Counter(splits.values())[TRAIN]
    assert not ads_project.open().samples()["built"]


def test_default_model_learns_the_interaction(training):
    assert training["preset"] == "deepfm"
    assert min(training["auc"], training["test"]["auc"]) > 0.99


def test_train_output_reports_test_metrics(ads_project, training):
    assert "Test: AUC" in ads_project.run_command("train")


def test_score_metrics_match_the_training_test_metrics(ads_project, training, scoring):
    scores = read_scores(ads_project)
    test_scores = scores[(scores["date"] == TEST) & scores["label"].notna()]
    assert scoring["rows"] == len(scores) == len(ROWS)
    assert scoring["logloss"] == pytest.approx(training["test"]["logloss"], rel=1e-4)
    assert scoring["auc"] == pytest.approx(roc_auc_score(test_scores["label"], test_scores["score"]), abs=1e-4)


def test_served_scores_match_for_any_column_types(ads_project, scoring, served_model):
    scores = read_scores(ads_project)
    typed_frame, text_frame = read_source_frames(ads_project)
    converted_frame = typed_frame.assign(slot=typed_frame["slot"].astype(float), tags=text_frame["tags"].str.split(";"))
    for frame in (typed_frame, text_frame, converted_frame, typed_frame[:1]):
        expected = scores.loc[frame["id"], "score"].to_numpy()
        assert served_model.predict(frame)["score"].to_numpy() == pytest.approx(expected, abs=1e-5)


def test_served_model_rejects_invalid_columns(ads_project, served_model):
    typed_frame, text_frame = read_source_frames(ads_project)
    with pytest.raises(mlflow.MlflowException, match="visits: 'many' is not a number"):
        served_model.predict(text_frame[:2].assign(visits="many"))
    with pytest.raises(mlflow.MlflowException, match="town"):
        served_model.predict(typed_frame.drop(columns="town"))


def test_compare_evaluates_each_head_on_test_rows(ads_project):
    overrides = ["model.name=dcn", "model.options.layers=1"]  # `compare` must not pass this option to other heads.
    models = ["lr", "dcn", "gbdt_lr model.options.trees=20", "lightgbm model.boosting.rounds=20"]
    result = ads_project.open(*overrides).compare(None, models)

    linear_model, *nonlinear_models = result["models"].values()
    assert result["candidates"] == Counter(read_splits(ads_project).values())[TEST] - UNLABELED_COUNT
    assert linear_model["auc"] < 0.85
    assert "ndcg" not in linear_model
    assert sum(result["slices"][name]["candidates"] for name in ("new", "rare", "common")) == result["candidates"]
    assert nonlinear_models[0]["lift_by_slice"]["common"]["low"] > 0
    assert all(model["auc"] > 0.99 and model["lift"]["low"] > 0 for model in nonlinear_models)
    assert f"{result['candidates']} test rows" in ads_project.run_command("compare", "lr", "dcn")
    assert "table.town" in Path(result["report"].removeprefix("file://")).read_text()


def test_documented_custom_head_is_packaged_with_model(ads_project, tmp_path, monkeypatch):
    head_source = (REPOSITORY_ROOT / "docs/heads.md").read_text().partition("```python\n")[2].partition("```")[0]
    assert head_source == (REPOSITORY_ROOT / "tests/support/custom_head.py").read_text()
    package = tmp_path / "shop_models"
    package.mkdir()
    for name, text in {"__init__.py": "", "heads.py": head_source, "secrets.env": "not code"}.items():
        (package / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)

    api = ads_project.open("model.head=shop_models.heads:Bilinear", "model.options.rank=4", "mlflow.model=custom")
    assert api.train()["auc"] > 0.99
    shutil.rmtree(package)
    assert not list(ads_project.directory.rglob("secrets.env"))

    command = [sys.executable, "-c", SCORING_SCRIPT, api.config.mlflow.tracking_uri]
    scores = json.loads(subprocess.run(command, cwd=ads_project.directory, capture_output=True, check=True).stdout)
    assert roc_auc_score([row["label"] for row in ROWS[UNLABELED_COUNT:]], scores[UNLABELED_COUNT:]) > 0.99


def test_undated_table_rejects_a_date(ads_project):
    with pytest.raises(InputError, match="leave out --date"):
        ads_project.open().train(20210607)


def test_table_has_no_graph(ads_project):
    with pytest.raises(InputError, match="has no graph"):
        ads_project.open().graph(20210607)


def test_dated_table_fits_vocabulary_on_training_days(project):
    rows = []
    for day in (1, 2, 3, 4):
        # The days after the training days have other towns and higher prices.
        towns, min_price = (["a", "b"], 0) if day <= 2 else (["a1", "b1"], 99)
        rows += [
            {"time": f"2021-06-0{day}", "label": index % 2, "town": towns[index % 2], "price": min_price + index % 7}
            for index in range(40)
        ]
    project.write_file("rows.csv", rows)
    api = project.open(sources={"table": SMALL_SOURCE}, train={"days": 2, "epochs": 1})

    result = api.train(20210603)
    assert result["rows"] == 80
    assert "test" not in result
    assert set(read_splits(project).values()) == {20210601, 20210602, 20210603}
    vocabulary = np.load(next(project.directory.rglob("vocabulary.npz")))
    town_keys = {naive.compute_key("table.town", town) for town in "ab"}
    assert set(vocabulary["keys"]) == {1, get_mean_key("table.town"), *town_keys}
    assert vocabulary["ranges"].tolist() == [[0], [6]]
    assert api.score(20210604)["rows"] == 40
    with pytest.raises(InputError, match="give --date"):
        api.train()


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("1,a,2\n0,b,3\n", {}, "name its columns under 'header'"),
        ("1,a,2,9\n0,b,3,9\n", {"header": ["label", "town", "price"]}, "4 columns, but 'header' names 3"),
        ("click,town,price\n1,a,2\n", {}, "no row has a value in a column 'label'; set columns.label"),
        ("label,town,price\n" + "1,a,2\n" * 50, {}, "validation rows of the table have only one class"),
        ("label,town,price\n1,a,cheap\n", {}, "'price' is not a finite number"),
    ],
    ids=["no header", "short header", "no label", "one class", "invalid number"],
)
def test_train_rejects_an_invalid_table(project, content, settings, message):
    project.write_file("rows.csv", content)
    with pytest.raises(InputError, match=message):
        project.open(sources={"table": SMALL_SOURCE | settings}).train()
