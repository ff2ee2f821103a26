"""A kernel that fuses past `assume_shape` has one extent under two names, and must still get every element right."""

import pytest

from graphkiln.dialects.prim.views import ASSUME_SHAPE
from graphkiln.runtime.ptx_sim import Simulator
from support import gpu
from support.gpu_programs import attention, convolution, max_pool, normal, softmax
from support.programs import assert_agrees, build, type_of

ARRAYS = normal(*[(2, 13, 10, 16)] * 2)


def weights(b, *shape):
    return b.constant(normal(shape, seed=1)[0] / 8)


PRODUCERS = {
    "elementwise": lambda b, x: b.exp(x),
    "softmax": softmax,
    "pool": lambda b, x: b.pad(max_pool(b, x), (0,) * 4, x.shape),
    "matmul": lambda b, x: convolution()(b, x, weights(b, 1, 1, 16, 16)),
    "convolution": lambda b, x: convolution()(b, x, weights(b, 5, 5, 16, 16)),
    "winograd": lambda b, x: convolution()(b, x, weights(b, 3, 3, 16, 16)),
    "depthwise": lambda b, x: convolution(groups=16)(b, x, weights(b, 3, 3, 1, 16)),
    "attention": lambda b, x: attention(b, x, x, x),
}
READERS = {"add": lambda b, x, y: b.add(x, y), "softmax": lambda b, x, y: softmax(b, b.mul(x, y))}


def program(producer, reader, unknown):
    def body(b, x, y):
        return READERS[reader](b, b.emit(ASSUME_SHAPE, PRODUCERS[producer](b, x), shape=y.shape), y)

    return build(body, *map(type_of, ARRAYS, unknown))


@pytest.mark.parametrize("unknown", [((0,), (0,)), ((0, 1, 2), (0, 1, 2)), ((0, 2), ()), ((), (0, 1, 3))], ids=str)
@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("producer", PRODUCERS)
def test_a_result_under_the_names_of_another_input(producer, reader, unknown):
    assert_agrees(program(producer, reader, unknown), ARRAYS, tolerance=2e-5)


@pytest.mark.parametrize("producer", PRODUCERS)
def test_the_same_on_a_gpu(producer):
    gpu.assert_agrees(Simulator(), program(producer, "add", [(0, 1, 2)] * 2), ARRAYS, tolerance=2e-5)
