"""A layer's dtype policy."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from graphkiln._spec import element_type
from graphkiln.dialects.tf.dtypes import python_name
from graphkiln.ir.errors import UnimplementedError


class Policy(NamedTuple):
    name: str
    compute_dtype: str
    variable_dtype: str


def policy_of(given: Any) -> Policy:
    """From a dtype, a name such as "mixed_float16", or the config of one. None is float32."""
    if isinstance(given, Policy):
        return given
    if isinstance(given, Mapping):
        config = given["config"]
        given = f"{config['mode']}_from_{config['source_name']}" if "mode" in config else config["name"]
    if given in ("mixed_float16", "mixed_bfloat16"):
        return Policy(given, given.removeprefix("mixed_"), "float32")
    if isinstance(given, str) and "_from_" in given:
        raise UnimplementedError(
            f"the dtype policy '{given}' is not supported; compile the model from before `quantize`, with amp='int8'"
        )
    name = python_name(element_type("float32" if given is None or given == "_infer" else given))
    return Policy(name, name, name)


def is_float(dtype: Any) -> bool:
    return element_type(dtype).is_float
