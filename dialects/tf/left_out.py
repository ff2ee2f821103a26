"""The ops that have no lowering on purpose."""

from __future__ import annotations

import re
from collections.abc import Iterable

from graphkiln.dialects.tf.signatures import is_registered

LEFT_OUT = {
    "RPC ops are left out on purpose, since a model opens no connection": "Rpc.*|DeleteRpc.*|_?(Host)?(Send|Recv)",
    "Collective ops are left out on purpose, since a model runs in one process": (
        "Collective.*|_?Nccl.*|DTensor.*|AllToAll|CrossReplicaSum|XlaAllReduce|XlaReduceScatter|XlaSend|XlaRecv"
    ),
    "The debugger's ops are left out on purpose; export the model without them": "Debug.*|Copy|CopyHost|DumpTensor",
    "The ops of TensorFlow's own tests are left out on purpose": (
        r"[AB]|Attr.*|Foo\d|KernelLabel.*|N(In|Polymorphic).*|Polymorphic.*|Ref(In|Out).*|Sleep.*|Test.*|Two.*|TypeList.*"
        "|(Float|Int|Int64|List)(Input|Output).*|Resource(Create|Initialized|Using)Op|StubResourceHandleOp"
    ),
}
"""Each reason, and a pattern of the op types that it is given for."""


def reasons_for(op_types: Iterable[str]) -> list[str]:
    """A sentence for each kind that is among these."""
    known = list(filter(is_registered, op_types))
    return [f"{reason}." for reason, pattern in LEFT_OUT.items() if any(re.fullmatch(pattern, op) for op in known)]
