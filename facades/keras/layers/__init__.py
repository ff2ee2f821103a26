"""Keras's built-in layers."""

# ruff: noqa: F401
from graphkiln.keras._layer import Layer
from graphkiln.keras._layer import layer_of as deserialize
from graphkiln.keras._operations.keras2 import TensorFlowOpLayer
from graphkiln.keras.layers import _applications
from graphkiln.keras.layers._dense import Dense
from graphkiln.keras.layers._inputs import Input, InputLayer
from graphkiln.keras.layers._lambdas import Lambda
from graphkiln.keras.layers._scaling import Normalization, Rescaling
