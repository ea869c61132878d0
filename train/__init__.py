"""Model training, evaluation, tracking and serving. This package does not need Spark."""

import os

# MLflow reads these variables when it is imported.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
# PyTorch reads this variable at its first allocation, and then uses transparent huge pages. With small pages, a wide
# head spends most of its time in page faults.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
