import weakref

import numpy as np

from graphkiln.runtime.native.weights import share


def test_only_identical_bytes_are_shared():
    first = share(np.arange(100_000, dtype=np.float32))
    assert share(first.copy()) is first
    for position, value in ((12_345, 1.0), (0, -0.0)):
        other = first.copy()
        other[position] = value
        assert share(other) is other


def test_sharing_keeps_nothing_alive():
    reference = weakref.ref(share(np.ones(100_000)))
    assert reference() is None
