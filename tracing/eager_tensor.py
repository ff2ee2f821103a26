"""The results of `gk.keras` and `graphkiln.tf`, which scripts written for TensorFlow call `.numpy()` on."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln._tracing import nest


class EagerTensor(np.ndarray[Any, Any]):
    """A NumPy array that also answers as TensorFlow's eager tensors do."""

    def numpy(self) -> Any:
        return np.asarray(self)[()]


def eager_tensors(results: Any) -> Any:
    """The same structure, with each array as an `EagerTensor`. Sparse and ragged values keep their arrays."""
    leaves, structure = nest.flatten(results, composites=False)
    wrapped = (np.asarray(x).view(EagerTensor) if isinstance(x, np.ndarray | np.generic) else x for x in leaves)
    return nest.rebuild(structure, wrapped)
