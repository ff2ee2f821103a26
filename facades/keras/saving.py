"""Models' files, and the custom objects that they may name."""

from graphkiln.frontend.keras.custom_objects import custom_object_scope
from graphkiln.keras._core.lookup import register_keras_serializable
from graphkiln.keras.models import load_model, save_model

__all__ = ["custom_object_scope", "load_model", "register_keras_serializable", "save_model"]
