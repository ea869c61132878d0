"""`hopline score`: score some days' requests on Spark. Samples go straight into the model, with no downsampling."""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from hopline.arrays import to_columns
from hopline.config.settings import Config
from hopline.etl.delta.lake import Lake, Scope
from hopline.etl.spark.executors import distribute_libraries
from hopline.features.sample_spec import SampleSpec
from hopline.fingerprint import compute_fingerprint
from hopline.jobs.commands.date_arguments import Day, parse_day_range, warn_if_no_logs
from hopline.jobs.pipeline.build import build_sample_inputs
from hopline.jobs.pipeline.build_report import write_table
from hopline.jobs.pipeline.context import PipelineContext, open_context
from hopline.jobs.pipeline.ingest_stage import read_source_table
from hopline.jobs.pipeline.model_inputs import create_model_context, get_model_snapshots
from hopline.jobs.pipeline.sample_stage import compute_sample_rows, plan_negative_pool_steps
from hopline.jobs.pipeline.scheduler import run_steps
from hopline.results import FLATTEN, OMIT_DEFAULT, Caveats, CommandResult
from hopline.schema.columns import UNLABELED
from hopline.schema.keys import PADDING
from hopline.schema.splits import Partition, Split
from hopline.schema.tables import SCORES
from hopline.spark import ArrowFrame, build_key_column, is_local
from hopline.storage.data_files import read_files
from hopline.train.data.attributes import read_attributes
from hopline.train.evaluation.metrics import MetricAccumulator
from hopline.train.evaluation.ranking import hash_requests
from hopline.train.model.lazy_ranker import LazyRanker
from hopline.train.model.serialization import WEIGHTS_FILE, load_saved_model
from hopline.train.tracking.download import download_model
from hopline.train.tracking.registry import Registry

log = logging.getLogger(__name__)

SCORED_CANDIDATE_DDL = "date int, request string, user string, context bigint, key bigint, label int, score double"
METRIC_INPUT_SCHEMA = pa.schema(
    dict.fromkeys(("request", "user", "model"), pa.string())
    | {"context": pa.int64(), "label": pa.int32(), "score": pa.float64(), "model_version": pa.int32()}
)


@dataclass(frozen=True)
class ScoreResult(CommandResult):
    model: str
    version: int
    preset: str
    rows: int
    metrics: dict[str, float] = field(metadata=FLATTEN)  # empty unless the labels have both classes
    caveats: Caveats = field(metadata=FLATTEN)
    judged_on: str | None = field(default=None, metadata=OMIT_DEFAULT)  # "test" for a table with no time


def run_score(
    config: Config, date: Day | None = None, first: Day | None = None, model: str | int | None = None
) -> ScoreResult:
    requested_days = parse_day_range(first, date)
    with open_context(config) as context:
        days = context.plan.resolve_partitions(requested_days)
        warn_if_no_logs(context, context.plan.request_table, days)
        return _score_days(context, days, model)


def _score_days(context: PipelineContext, days: Sequence[Partition], model: str | int | None) -> ScoreResult:
    lake, registry = context.lake, Registry(context.config.mlflow)
    with download_model(registry, registry.get_scoring_version(model)) as downloaded:
        version, saved_model = downloaded.version.number, load_saved_model(downloaded.bundle_directory)
        with (downloaded.bundle_directory / WEIGHTS_FILE).open("rb") as weights:
            weights_digest = hashlib.file_digest(weights, "blake2b").hexdigest()
    model_spec = saved_model.model_spec
    model_context = create_model_context(context, model_spec, version)
    plan = model_context.plan
    settings = model_spec.samples.settings.model_copy(update={"keep_unclicked": 1.0})
    spec = replace(model_spec.serving_sample_spec, settings=settings)
    build_sample_inputs(model_context, spec, days)
    if plan.is_dated and days[0] <= model_spec.last_day:
        log.warning(
            "version %d was trained up to %d, so metrics until then are optimistic", version, model_spec.last_day
        )

    scope: Scope = {"model": registry.name, "model_version": version}
    samples = plan.compute_sample_fingerprints(days, spec)
    expected = {
        day: compute_fingerprint(weights_digest, samples[day], plan.compute_attribute_fingerprint(day)) for day in days
    }
    if stale := lake.find_stale_partitions(SCORES, expected, scope):
        run_steps(model_context.lake, plan_negative_pool_steps(model_context, spec, list(stale)))
        load_attributes = partial(read_attributes, model_context.config, get_model_snapshots(model_context), max(days))
        rows = compute_sample_rows(model_context, spec, list(stale), gathers_counters=True)
        scores = _score_rows(rows, LazyRanker(saved_model, load_attributes))
        write_table(lake, SCORES, _join_candidate_ids(scores, model_context, list(stale), spec), stale, scope=scope)

    row_count, metrics = _compute_metrics(lake, days, scope, spec.is_table)
    undated_links = [relation.name for relation in model_spec.relations if relation.name in plan.undated_links]
    return ScoreResult(
        registry.name,
        version,
        model_spec.model.name,
        row_count,
        metrics,
        Caveats(spec.sampled_negatives, undated_links),
        judged_on=None if plan.is_dated else "test",
        generated_data=bool(context.config.demo_logs),
    )


def _score_rows(rows: ArrowFrame, model: LazyRanker) -> DataFrame:
    spark = rows.frame.sparkSession
    if not is_local(spark):
        distribute_libraries(spark.sparkContext, "scoring")
    broadcast = spark.sparkContext.broadcast(model)

    def score_tables(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        ranker = broadcast.value.ranker
        for table in tables:
            columns = to_columns(table.select(["date", "label", *ranker.columns]))
            candidate_mask = columns["candidate"] != PADDING
            labels = columns["label"][candidate_mask]
            contexts = pa.nulls(len(table), pa.int64()) if ranker.model_spec.samples.is_table else table["context"]
            requests = table.select(["date", "request", "user"]).append_column("context", contexts)
            requests = requests.take(np.nonzero(candidate_mask)[0])
            candidates = {
                "key": columns["candidate"][candidate_mask],
                "label": pa.array(labels, mask=labels == UNLABELED),
                "score": ranker.predict_scores(ranker.collate_rows(columns)),
            }
            yield pa.table(dict(zip(requests.column_names, requests.columns, strict=True)) | candidates)

    return rows.add_transform(score_tables, SCORED_CANDIDATE_DDL).to_spark()


def _join_candidate_ids(
    scores: DataFrame, context: PipelineContext, days: Sequence[Partition], spec: SampleSpec
) -> DataFrame:
    """Replace each candidate's key with its id, which is null for a table."""
    if spec.is_table:
        scores = scores.withColumn("candidate", F.lit(None).cast("string"))
    else:
        node_type = spec.settings.candidate
        requests, _ = read_source_table(context.lake, context.plan.request_table, days)
        ids = requests.select(F.col(node_type).alias("candidate")).distinct()
        scores = scores.join(ids.withColumn("key", build_key_column(node_type, F.col("candidate"))), "key")
    return scores.select("date", "request", "user", "candidate", "label", "score", "context")


def _compute_metrics(
    lake: Lake, days: Sequence[Partition], scope: Scope, is_table: bool
) -> tuple[int, dict[str, float]]:
    """Return the number of scores and the metrics of the labeled ones. A table's metrics cover only its test split."""
    in_scope = (pc.field("model") == scope["model"]) & (pc.field("model_version") == scope["model_version"])
    accumulator, row_count = MetricAccumulator(), 0
    for file in lake.get_snapshot(SCORES).list_files(days):
        scores = read_files([file], METRIC_INPUT_SCHEMA, in_scope)
        row_count += len(scores)
        if file.day not in (Split.TRAIN, Split.VALID):
            labeled = scores.filter(pc.field("label").is_valid())
            users = pd.util.hash_array(pc.coalesce(labeled["user"], labeled["request"]).to_numpy()).view(np.int64)
            # `context` is null in the files of releases that did not write it.
            request_ids, contexts = labeled["request"].to_numpy(), labeled["context"].fill_null(PADDING).to_numpy()
            requests = None if is_table else hash_requests(file.day, users, request_ids, contexts)
            accumulator.add(labeled["score"].to_numpy(), labeled["label"].to_numpy(), users, requests)
    return row_count, accumulator.compute_result().metrics if accumulator.has_both_classes else {}
