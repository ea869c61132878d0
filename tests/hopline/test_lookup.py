from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from hopline.features.attributes import NodeAttributes
from hopline.lookup import Lookup

KEYS = np.unique(np.random.default_rng(0).integers(1, 2**62, 500_000))
VALUES = np.arange(1, len(KEYS) + 1)


def build_lookup_getter():
    return Lookup(KEYS, VALUES).__getitem__


def build_attribute_getter():
    attributes = NodeAttributes(KEYS, np.zeros_like(KEYS), VALUES[:, None], np.zeros((len(KEYS), 0)))
    return lambda keys: attributes.gather(keys, 20210607)[0][:, 0]


@pytest.mark.parametrize("build_getter", [build_lookup_getter, build_attribute_getter])
def test_first_lookup_is_thread_safe(build_getter):
    with ThreadPoolExecutor(4) as executor:
        for values in executor.map(build_getter(), [KEYS[-1000:]] * 4):
            assert (values == VALUES[-1000:]).all()
