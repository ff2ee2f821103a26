"""Shows which pixels decide the answer of an imported TensorFlow model, by the gradient of that answer."""

from pathlib import Path
from typing import Any

import numpy as np

import graphkiln as gk
from graphkiln import ops

HERE = Path(__file__).parent
SHADES = " .:+#"

model = gk.compile(HERE / "shapes.pb")
drawings = np.load(HERE / "drawings.npy")


@gk.function
def saliency(drawings: Any) -> Any:
    """How much each pixel moves the log-odds between the two likeliest figures."""
    best = ops.log(ops.math.top_k(model(drawings), 2).values)
    [slopes] = gk.gradients(best[:, 0] - best[:, 1], drawings)
    return ops.abs(slopes)[..., 0]


maps = saliency(drawings)
for pictures in (drawings[..., 0].clip(0, 1), maps / maps.max((1, 2), keepdims=True)):
    for rows in pictures.swapaxes(0, 1):
        print("  ".join("".join(SHADES[round(level * (len(SHADES) - 1))] for level in row) for row in rows))
    print()
