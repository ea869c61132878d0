"""Match candidates against their users' mean graph embeddings. No feature depends on the embeddings' basis."""

from collections.abc import Mapping
from math import ceil
from typing import NamedTuple

import numpy as np
import pandas as pd

from hopline.arrays import dot_rows, normalize_rows
from hopline.features.user_profiles import UserProfiles
from hopline.lookup import Lookup

COARSE_EMBEDDING_FRACTION = 4  # The first quarter of the dimensions has the greatest singular values.
MIN_VARIANCE = 1e-4


class ReferenceNodes(NamedTuple):
    """The distribution of a typical candidate."""

    # The mean and the covariance of the leading dimensions of its vector, scaled to length 1: first coarse, then full.
    moments: list[tuple[np.ndarray, np.ndarray]]
    mean_audience: np.ndarray

    @classmethod
    def from_lookups(cls, table: Mapping[str, Lookup]) -> "ReferenceNodes":
        """`table` has the `vector` and the `audience` of nodes that were each drawn `count` times."""
        vectors, counts = table["vector"].values, table["count"].values
        weights = counts / max(counts.sum(), 1)
        moments = []
        for size in (ceil(vectors.shape[1] / COARSE_EMBEDDING_FRACTION), vectors.shape[1]):
            unit_vectors = normalize_rows(vectors[:, :size])
            mean = weights @ unit_vectors
            moments.append((mean, (unit_vectors - mean).T * weights @ (unit_vectors - mean)))
        return cls(moments, (weights @ table["audience"].values).astype(np.float32))


def compute_embedding_features(
    profiles: UserProfiles, embeddings: Mapping[str, Lookup], reference: ReferenceNodes
) -> np.ndarray:
    """Return the `embedding_cosines` of each candidate, as docs/counters.md defines them."""
    user_indices, user_sums = profiles.user_indices, profiles.sum_vectors(embeddings["vector"])
    node_indices, nodes = pd.factorize(profiles.candidates)
    node_vectors = embeddings["vector"][nodes]

    def multiply_pairs(by_user: np.ndarray, by_node: np.ndarray) -> np.ndarray:
        chunks = profiles.iter_chunks()
        return np.concatenate([dot_rows(by_user[user_indices[rows]], by_node[node_indices[rows]]) for rows in chunks])

    features = []
    for mean, covariance in reference.moments:
        candidates = normalize_rows(node_vectors[:, : len(mean)])
        has_vector = candidates.any(1)[node_indices]
        features.append((candidates @ mean)[node_indices])
        for users in (normalize_rows(sums[:, : len(mean)]) for sums in user_sums):
            cosines = multiply_pairs(users, candidates)
            deviations = np.sqrt(dot_rows(users @ covariance, users) + MIN_VARIANCE)
            features += [cosines, (cosines - (users @ mean)[user_indices]) / deviations[user_indices] * has_vector]

    def center_rows(vectors: np.ndarray) -> np.ndarray:
        return (vectors - reference.mean_audience) * vectors.any(1, keepdims=True)

    audiences = center_rows(embeddings["audience"][nodes])
    long_term_users, recent_users = (center_rows(normalize_rows(sums)) for sums in user_sums)
    products = multiply_pairs(long_term_users, audiences)
    audience_norms = np.linalg.norm(audiences, axis=1)[node_indices]
    user_norms = np.linalg.norm(long_term_users, axis=1)[user_indices]
    cosines = products / (audience_norms * user_norms + MIN_VARIANCE)
    features += [products, multiply_pairs(recent_users, audiences), audience_norms, user_norms, cosines]
    return np.stack(features, 1, dtype=np.float32)
