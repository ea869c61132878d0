import numpy as np

from hopline.train.features.vocabulary import Vocabulary


def test_standardize_numbers_keeps_extremes_finite():
    vocabulary = Vocabulary(np.zeros(0), np.array([9.0, 1.0]), np.array([9.0, 2.0]))
    numbers = np.array([[np.nan], [1 - np.e], [1e300]])
    standardized = vocabulary.standardize_numbers(numbers, 1)  # The column uses the second mean and deviation.
    np.testing.assert_allclose(standardized, [[0, 0], [-1, 1], [10, 1]], atol=1e-6)
