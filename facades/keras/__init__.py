"""Keras's models and layers, on `gk.ops`. They open Keras's files, and need neither Keras nor TensorFlow."""

from graphkiln.frontend.keras.stored import KERAS_VERSION as __version__  # noqa: F401
from graphkiln.keras import (
    activations,
    applications,
    backend,
    callbacks,
    constraints,
    initializers,
    layers,
    losses,
    metrics,
    models,
    ops,
    optimizers,
    preprocessing,
    regularizers,
    saving,
    utils,
)
from graphkiln.keras._core.layer import Layer
from graphkiln.keras._core.symbolic import KerasTensor
from graphkiln.keras._models.model import Model
from graphkiln.keras._models.sequential import Sequential
from graphkiln.keras.layers._inputs import Input

__all__ = [
    "Input",
    "KerasTensor",
    "Layer",
    "Model",
    "Sequential",
    "activations",
    "applications",
    "backend",
    "callbacks",
    "constraints",
    "initializers",
    "layers",
    "losses",
    "metrics",
    "models",
    "ops",
    "optimizers",
    "preprocessing",
    "regularizers",
    "saving",
    "utils",
]
