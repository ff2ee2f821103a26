"""Each primitive's derivative, vectorised form and effect on the rows of a batch, one family a file.

Private: nothing in this package is part of the public interface.
"""

from graphkiln.dialects.prim.rules import (  # noqa: F401 - they register the rules
    contractions,
    elementwise,
    fourier,
    lists,
    movement,
    reductions,
    sources,
    views,
)
