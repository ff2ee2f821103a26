"""Valid attributes for any op of the registry."""

import numpy as np

from graphkiln.dialects.tf.signatures import element_kind
from graphkiln.ir import FunctionRef, PartialShape
from graphkiln.ir.types import F32

ANY_VALUE = {
    "string": "s",
    "int": 2,
    "float": 0.5,
    "bool": True,
    "type": F32,
    "shape": PartialShape((2,)),
    "tensor": np.arange(2, dtype=np.float32),
    "func": FunctionRef("elsewhere"),
}


def required_attributes(signature):
    attrs = {}
    for name, spec in signature.attrs.items():
        item = spec.allowed[0] if spec.allowed else ANY_VALUE[element_kind(spec.type)]
        if name in signature.defaults:
            attrs[name] = signature.defaults[name]
        elif spec.type.startswith("list"):
            attrs[name] = (item,) * max(spec.minimum or 0, 1)
        else:
            attrs[name] = max(item, spec.minimum or 0) if spec.type == "int" else item
    return attrs
