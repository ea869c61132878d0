from collections import Counter

import numpy as np
import pytest

from hopline.train.training import streaming_statistics
from hopline.train.training.streaming_statistics import FrequencyCounter, QuantileSketch


def test_frequency_counter_keeps_top_keys_in_bounded_memory():
    rng, counter, exact_counts = np.random.default_rng(0), FrequencyCounter(50), Counter()
    for chunk_index in range(200):
        late_keys = [-7] * 30 if chunk_index >= 190 else []
        keys = np.concatenate([rng.zipf(1.3, 300) * 7919, late_keys]).astype(np.int64)
        counter.add(keys)
        exact_counts.update(keys.tolist())
        assert len(counter.get_totals()) <= 300
    assert len(exact_counts) > 3000
    assert all(exact_counts[key] >= count for key, count in counter.get_totals().items())
    assert {key for key, _ in exact_counts.most_common(40)} <= {*counter.get_totals().nlargest(50).index}


def test_quantile_sketch_over_limit_samples_evenly(monkeypatch):
    monkeypatch.setattr(streaming_statistics, "MAX_QUANTILE_ROWS", 100)
    sketch = QuantileSketch(1)
    for chunk in np.array_split(np.arange(10_000.0)[:, None], 37):
        sketch.add(chunk)
    assert sketch.compute_bucket_edges(0, 4) == pytest.approx([2500, 5000, 7500], abs=130)
    assert sketch.get_ranges().tolist() == [[0], [9999]]
