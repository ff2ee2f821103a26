"""Compiles a frozen TensorFlow graph, and has it name the figures in four drawings."""

from pathlib import Path

import numpy as np

import graphkiln as gk

HERE = Path(__file__).parent
FIGURES = ["ring", "square", "cross", "triangle"]

model = gk.compile(HERE / "shapes.pb")
drawings = np.load(HERE / "drawings.npy")
probabilities = model(drawings)

for rows in drawings[..., 0].swapaxes(0, 1):
    print("  ".join("".join("#" if ink > 0.4 else "." for ink in row) for row in rows))
print("  ".join(f"{FIGURES[p.argmax()]} {p.max():.0%}".ljust(16) for p in probabilities))

difference = np.abs(probabilities - np.load(HERE / "probabilities.npy")).max()
print(f"\nLargest difference from TensorFlow's answer: {difference:.1e}")
