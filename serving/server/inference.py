"""What predict, classify and regress mean, whichever protocol asked."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphkiln._serving.protocol.messages import DEFAULT_SIGNATURE
from graphkiln._serving.server.servable import Servable
from graphkiln._serving.server.signatures import Signature
from graphkiln.dialects.tf import dtypes
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import FailedPreconditionError, InvalidArgumentError, OpError
from graphkiln.ir.types import F32, STRING, DType, dtype_of, format_shape


def find_signature(servable: Servable, name: str, missing: Callable[[str], OpError]) -> Signature:
    """`missing` makes the error, which TensorFlow Serving words differently for each method."""
    name = name or DEFAULT_SIGNATURE
    if name in servable.failures:
        raise FailedPreconditionError(servable.failures[name])
    if name not in servable.signatures:
        error = missing(name)
        raise type(error)(f"{error.reason} (the model has {', '.join(servable.signatures)})")
    return servable.signatures[name]


def example_signature(servable: Servable, name: str) -> Signature:
    return find_signature(
        servable, name, lambda key: InvalidArgumentError(f"No signature was found with the name: {key}")
    )


async def classify(signature: Signature, examples: Array, timeout: float | None) -> tuple[Array, Array]:
    """The labels and the scores, each of shape `[examples, classes]`. One that the model lacks is empty or zero."""
    _require_examples(signature, "classification")
    wanted = [name for name in ("classes", "scores") if name in signature.outputs]
    if not wanted:
        raise InvalidArgumentError(
            'Expected classification signature outputs to contain at least one of "classes" or "scores". '
            f"Signature has: {', '.join(signature.outputs)}"
        )
    outputs = await signature.run({"inputs": examples}, timeout, wanted, "Classify")
    for name, array in outputs.items():
        if array.ndim != 2:
            raise InvalidArgumentError(
                f"Expected Tensor shape: [batch_size num_classes] but got {format_shape(array.shape)}"
            )
        _require_dtype(array, name, STRING if name == "classes" else F32)
        if len(array) != len(examples):
            raise InvalidArgumentError(f"Expected {name} output batch size of {len(examples)}. Got: {len(array)}")
    shape = outputs[wanted[0]].shape
    labels = outputs["classes"] if "classes" in outputs else np.full(shape, b"", object)
    scores = outputs["scores"] if "scores" in outputs else np.zeros(shape, np.float32)
    if labels.shape != scores.shape:
        raise InvalidArgumentError(
            f"Tensors class and score should match in dim_size(1). Got {labels.shape[1]} vs. {scores.shape[1]}"
        )
    return labels, scores


async def regress(signature: Signature, examples: Array, timeout: float | None) -> Array:
    _require_examples(signature, "regression")
    if "outputs" not in signature.outputs:
        raise InvalidArgumentError(
            f"No regression outputs found in SignatureDef: it has {', '.join(signature.outputs)}"
        )
    values = (await signature.run({"inputs": examples}, timeout, ["outputs"], "Regress"))["outputs"]
    if not values.ndim or values.shape[1:] not in ((), (1,)):
        raise InvalidArgumentError(
            "Expected output Tensor shape to be either [batch_size] or [batch_size, 1] "
            f"but got {format_shape(values.shape)}"
        )
    if len(values) != len(examples):
        raise InvalidArgumentError(
            f"Input batch size did not match output batch size: {len(examples)} vs. {len(values)}"
        )
    _require_dtype(values, "output", F32)
    return values.reshape(-1)


def _require_examples(signature: Signature, method: str) -> None:
    if len(signature.inputs) != 1:
        raise InvalidArgumentError("Expected one input Tensor.")
    if signature.inputs.get("inputs") != STRING:
        raise InvalidArgumentError(f"No {method} inputs found in SignatureDef: it needs a string input named 'inputs'")


def _require_dtype(array: Array, name: str, dtype: DType) -> None:
    if (found := dtype_of(array.dtype)) != dtype:
        raise InvalidArgumentError(
            f"Expected {name} Tensor of {dtypes.enum_name(dtype)}. Got: {dtypes.enum_name(found)}"
        )
