"""gRPC replies, which are written in pieces."""

import asyncio
import threading

import numpy as np
import pytest

from graphkiln._serving.protocol.messages import decode
from graphkiln._serving.protocol.tensor_protos import predict_response
from graphkiln._serving.server.codec_process import LARGE_BYTES, aside
from graphkiln.ir.types import dtype_of
from support.serving import outputs_of


@pytest.mark.parametrize("as_content", [False, True])
def test_the_pieces_of_a_reply_join(as_content):
    numbers = np.arange(-20_000, 20_000).reshape(2, -1).T
    outputs = {kind: numbers.astype(kind) for kind in ("float32", "float16", "complex64", "int64", "bool")}
    outputs |= {"text": numbers.astype(bytes).astype(object), "empty": np.ones((0, 2)), "": np.array(7, np.int8)}
    declared = {name: dtype_of(array.dtype) for name, array in outputs.items()}
    response = decode("PredictResponse", predict_response({"name": "m"}, outputs, declared, as_content))
    assert (response.model_spec.name, set(response.outputs)) == ("m", set(outputs))
    for name, found in outputs_of(response).items():
        np.testing.assert_array_equal(found, outputs[name], strict=True)


def test_only_large_messages_leave_the_event_loop():
    small, large = (asyncio.run(aside(size, threading.get_ident)) for size in (1, LARGE_BYTES))
    assert small == threading.get_ident() != large
