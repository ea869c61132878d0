"""The script that MLflow runs to load a registered model."""

from mlflow.models import set_model

from hopline.train.served import ServedRanker

set_model(ServedRanker())
