"""The heuristic baselines, which score candidates without a model: popularity, and yesterday's click rate."""

import numpy as np
import pandas as pd

from hopline.arrays import Columns
from hopline.features.counter_files import CounterFiles
from hopline.features.counter_spec import Subject
from hopline.schema.tables import COUNTERS
from hopline.train.training_spec import TrainingSpec


def compute_baseline_scores(spec: TrainingSpec, candidates: Columns) -> Columns:
    """Return the scores of `ScoredCandidates.candidates` by baseline name.

    A table has no baselines, and a click rate needs impressions and counters. A baseline that gives all candidates one
    score has no data, and is omitted.
    """
    if spec.sample_spec.is_table:
        return {}
    scores = {"popularity": candidates["popularity"]}
    counters = spec.sample_spec.counters
    if counters and counters.has_impressions:
        # The lift over the day's overall click rate has the order of the smoothed rate.
        [lift_index] = counters.find_counters(Subject.NODE, ("click_lift_1d",))
        scores["click_rate"] = np.zeros(len(candidates["candidate"]))
        for day in pd.unique(candidates["date"]).tolist():
            mask = candidates["date"] == day
            keys = candidates["candidate"][mask]
            files = CounterFiles(spec.snapshots[COUNTERS].list_files([day]))
            scores["click_rate"][mask] = files.read_counters(counters, Subject.NODE, keys)["values"][keys][
                :, lift_index
            ]
    return {name: values for name, values in scores.items() if (values != values[:1]).any()}
