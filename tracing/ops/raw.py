"""Every op that TensorFlow registers, under its own name and with the arguments of `tf.raw_ops`."""

from __future__ import annotations

import collections
import difflib
import inspect
import keyword
import typing  # not its names, since `Any` is an op
from collections.abc import Callable

from graphkiln._tracing.dispatch import apply_all, results_by_output
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.common import op
from graphkiln.dialects.tf.signatures import Signature, registered_ops, signature_of

_AXES = {"reduction_indices": "axis", "split_dim": "axis", "squeeze_dims": "axis"}
_RENAMED = {"ExpandDims": {"dim": "axis"}, "Select": {"t": "x", "e": "y"}, "Where": {"input": "condition"}}
_RENAMED |= dict.fromkeys(
    ("All", "Any", "EuclideanNorm", "Max", "Mean", "Min", "Prod", "Sum", "Split", "SplitV", "Squeeze"), _AXES
)
"""The arguments that TensorFlow's Python names differently from its registry."""


def _spelled(signature: Signature, name: str) -> str:
    name = _RENAMED.get(signature.name, {}).get(name, name)
    return f"{name}_" if keyword.iskeyword(name) or name == "name" else name


def _function(signature: Signature) -> Callable[..., typing.Any]:
    """Inputs may be given by position too. Attributes that the inputs imply are not arguments."""
    implied = {name for argument in signature.inputs for name in (argument.type_attr, argument.length_attr)}
    attrs = [name for name in signature.attrs if name not in implied]
    parameters = [
        inspect.Parameter(_spelled(signature, a.name), inspect.Parameter.POSITIONAL_OR_KEYWORD)
        for a in signature.inputs
    ]
    for name in attrs:
        default = None if name in signature.defaults else inspect.Parameter.empty
        parameters.append(inspect.Parameter(_spelled(signature, name), inspect.Parameter.KEYWORD_ONLY, default=default))
    declared = inspect.Signature(parameters)
    make: typing.Any = collections.namedtuple
    results = make("Results", [a.name for a in signature.outputs], rename=True)
    results.__name__ = results.__qualname__ = signature.name.lstrip("_")  # which need not be an identifier

    def call(*args: typing.Any, **kwargs: typing.Any) -> typing.Any:
        try:
            given = declared.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise misuse(f"the call does not fit {signature.name}{declared}: {error}") from None
        chosen = {name: value for name in attrs if (value := given.get(_spelled(signature, name))) is not None}
        flat = apply_all(signature.name, *(given[_spelled(signature, a.name)] for a in signature.inputs), **chosen)
        outputs = results_by_output(signature, flat, chosen)
        return results(*outputs) if len(outputs) > 1 else outputs[0] if outputs else None

    call.__name__ = call.__qualname__ = signature.name
    vars(call)["__signature__"] = declared
    return op(call)


def __getattr__(name: str) -> Callable[..., typing.Any]:
    signature = None if name.startswith("__") else signature_of(name)
    if signature is None:
        near = [] if name.startswith("__") else difflib.get_close_matches(name, registered_ops())
        raise AttributeError(
            f"TensorFlow has no op named '{name}'" + (f"; did you mean {' or '.join(near)}?" if near else "")
        )
    globals()[name] = function = _function(signature)
    return function


def __dir__() -> list[str]:
    return [name for name in registered_ops() if not name.startswith("_")]
