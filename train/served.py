"""The MLflow pyfunc wrapper of a registered model, and its signature.

Every registered model imports `hopline.train.served.ServedRanker`, so that name must not change.
"""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.pyfunc import scoring_server
from mlflow.pyfunc.model import PythonModel, PythonModelContext
from mlflow.types.schema import AnyType, Array, ColSpec, DataType, Schema

from hopline.errors import InputError
from hopline.train.model.serialization import load_model_spec
from hopline.train.model_spec import ModelSpec
from hopline.train.serving.request_parser import build_input_schema
from hopline.train.serving.scorer import Scorer

BUNDLE_DIRECTORY = "bundle"  # the MLflow artifact that holds the model files and the serving features


def build_signature(model_spec: ModelSpec) -> ModelSignature:
    """Build the MLflow signature of a model.

    The inputs have `AnyType`, and the request parser checks their types. With concrete types, MLflow would reject 2 as
    a float, and convert null to the string 'None'.
    """
    inputs = [
        ColSpec(Array(AnyType()) if input_field.is_list else AnyType(), name, required=input_field.is_required)
        for name, input_field in build_input_schema(model_spec).items()
    ]
    is_table = model_spec.samples.is_table
    output = ColSpec(DataType.double, "score") if is_table else ColSpec(Array(DataType.double), "scores")
    return ModelSignature(Schema(list(inputs)), Schema([output]))


def _override_csv_parser(input_schema: Schema | None) -> None:
    """Make MLflow's server read the cells of a CSV request as text, for models with `input_schema` only.

    MLflow lets pandas infer the type of an `AnyType` column, which converts `007` to 7 and `NA` to null. A string
    column is no alternative, because MLflow would then reject a DataFrame with a numeric dtype. This function relies
    on the exact MLflow version in a model's requirements, and tests/train/serving/test_served.py covers it.
    """
    parse_inferred_types = scoring_server.parse_csv_input

    def parse_csv_input(csv_input: Any, schema: Any = None) -> pd.DataFrame:
        if schema != input_schema:
            return parse_inferred_types(csv_input, schema)
        try:
            return pd.read_csv(csv_input, dtype=str, keep_default_na=False)
        except ValueError as error:
            raise MlflowException.invalid_parameter_value(f"the request is not valid CSV: {error}") from None

    scoring_server.parse_csv_input = parse_csv_input


class ServedRanker(PythonModel):
    """The model that `mlflow.pyfunc.load_model` and `mlflow models serve` run. It delegates to `Scorer`."""

    def load_context(self, context: PythonModelContext) -> None:
        """Load the model files and the serving features. MLflow calls this method once, before `predict`.

        Args:
            context: The MLflow context, whose `artifacts` contain the path of the bundle directory.

        Raises:
            InputError: The model has a newer format than this version of hopline supports.
        """
        bundle_directory = Path(context.artifacts[BUNDLE_DIRECTORY])
        self._scorer = Scorer(bundle_directory)
        model_spec = load_model_spec(bundle_directory)
        if model_spec.samples.is_table:  # The requests of other models contain lists, which CSV cannot represent.
            _override_csv_parser(build_signature(model_spec).inputs)

    def predict(
        self, context: PythonModelContext, model_input: pd.DataFrame, params: dict[str, Any] | None = None
    ) -> pd.DataFrame:
        """Predict the click probability of each candidate of each request.

        Args:
            context: Unused.
            model_input: One row per request, with the columns that `Scorer.predict` describes.
            params: Unused.

        Returns:
            A DataFrame with the index of `model_input`. Its `scores` column holds one list per request, with one score
            per candidate. A model that was trained on a `table` instead returns a `score` column of floats.

        Raises:
            MlflowException: A request is invalid. The error code is `INVALID_PARAMETER_VALUE`, which MLflow's server
                returns as HTTP status 400.
        """
        try:
            return self._scorer.predict(model_input)
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
