"""Seeded GraphDefs in the shapes of well-known models. Each gives the graph and its feeds. `out` is the result."""

import numpy as np

from support.graph_builder import Graph, element


class _Net(Graph):
    def __init__(self, dtype):
        super().__init__()
        self.dtype = dtype
        self.numbers = np.random.default_rng(0)

    def weights(self, *shape):
        return self.const(self.numbers.standard_normal(shape, np.float32) / np.sqrt(np.prod(shape[:-1])), self.dtype)

    def ints(self, *values):
        return self.const(values, np.int32)

    def feed(self, name, *shape):
        return self.placeholder(name, shape, self.dtype), {name: self.numbers.normal(size=shape).astype(self.dtype)}

    def dense(self, x, inputs, outputs):
        return self.op("BiasAdd", self.op("MatMul", x, self.weights(inputs, outputs)), self.weights(outputs))

    def conv(self, x, size, inputs, outputs, stride=1):
        w = self.weights(size, size, inputs, outputs)
        y = self.op("Conv2D", x, w, strides=(1, stride, stride, 1), padding="SAME")
        return self.op("BiasAdd", y, self.weights(outputs))

    def layer_norm(self, x, width):
        def mean(value):
            return self.op("Mean", value, self.ints(-1), keep_dims=True)

        x = self.op("Cast", x, DstT=element(np.float32))
        centred = self.op("Sub", x, mean(x))
        scale = self.op("Rsqrt", self.op("AddV2", mean(self.op("Square", centred)), self.const(1e-5)))
        normal = self.op("Cast", self.op("Mul", centred, scale), DstT=element(self.dtype))
        return self.op("AddV2", self.op("Mul", normal, self.weights(width)), self.weights(width))

    def gelu(self, x):
        error = self.op("Erf", self.op("Mul", x, self.const(0.5**0.5, self.dtype)))
        return self.op(
            "Mul", self.op("Mul", x, self.const(0.5, self.dtype)), self.op("AddV2", error, self.const(1, self.dtype))
        )

    def finish(self, x, feeds):
        self.op("Identity", x, name="out")
        return self.proto, feeds


def matmul(dtype, m, k, n):
    net = _Net(dtype)
    x, feeds = net.feed("x", m, k)
    return net.finish(net.op("MatMul", x, net.weights(k, n)), feeds)


def convolution(dtype, batch, size, width):
    net = _Net(dtype)
    x, feeds = net.feed("x", batch, size, size, width)
    return net.finish(net.op("Relu", net.conv(x, 3, width, width)), feeds)


def _on_rows(layer):
    def build(dtype, rows, width):
        net = _Net(dtype)
        x, feeds = net.feed("x", rows, width)
        return net.finish(layer(net, x, width), feeds)

    return build


gelu = _on_rows(lambda net, x, _: net.gelu(x))
softmax = _on_rows(lambda net, x, _: net.op("Softmax", x))
layer_norm = _on_rows(_Net.layer_norm)
scan = _on_rows(lambda net, x, _: net.op("Cumsum", x, net.const(1, np.int32)))
sort = _on_rows(lambda net, x, width: net.op("TopKV2", x, net.const(width, np.int32))[0])
swish = _on_rows(lambda net, x, _: net.op("Mul", x, net.op("Sigmoid", x)))
transpose = _on_rows(lambda net, x, _: net.op("Transpose", x, net.ints(1, 0)))
row_sums = _on_rows(lambda net, x, _: net.op("Sum", x, net.ints(1)))
running_sums = _on_rows(lambda net, x, _: net.op("Cumsum", x, net.const(1, np.int32)))
ranking = _on_rows(lambda net, x, width: net.op("TopKV2", x, net.const(width, np.int32))[0])


def attention(dtype, heads, length, width):
    net = _Net(dtype)
    x, feeds = net.feed("x", heads, length, width)
    scores = net.op("Mul", net.op("BatchMatMulV2", x, x, adj_y=True), net.const(width**-0.5, dtype))
    return net.finish(net.op("BatchMatMulV2", net.op("Softmax", scores), x), feeds)


def mlp(dtype=np.float32):
    net = _Net(dtype)
    x, feeds = net.feed("x", 1, 64)
    x = net.op("Relu", net.dense(net.op("Relu", net.dense(x, 64, 128)), 128, 128))
    return net.finish(net.op("Softmax", net.dense(x, 128, 10)), feeds)


def resnet(dtype=np.float32, batch=1, size=224, width=64, blocks=(3, 4, 6, 3), classes=1000):
    """With batch norm already folded into the biases."""
    net = _Net(dtype)
    x, feeds = net.feed("x", batch, size, size, 3)
    x, channels = net.op("Relu", net.conv(x, 7, 3, width, 2)), width
    x = net.op("MaxPool", x, ksize=(1, 3, 3, 1), strides=(1, 2, 2, 1), padding="SAME")
    for stage, count in enumerate(blocks):
        for block in range(count):
            inner, stride = width << stage, 2 if stage and not block else 1
            y = net.op("Relu", net.conv(x, 1, channels, inner, stride))
            y = net.conv(net.op("Relu", net.conv(y, 3, inner, inner)), 1, inner, 4 * inner)
            x = net.op("Relu", net.op("AddV2", y, x if block else net.conv(x, 1, channels, 4 * inner, stride)))
            channels = 4 * inner
    return net.finish(net.dense(net.op("Mean", x, net.ints(1, 2)), channels, classes), feeds)


def bert(dtype=np.float32, batch=1, length=128, width=768, heads=12, depth=6, vocabulary=8192):
    net = _Net(dtype)
    ids, mask = (net.placeholder(name, (batch, length), np.int32) for name in ("ids", "mask"))
    words = net.const(net.numbers.standard_normal((vocabulary, width), np.float32), dtype)
    x = net.op("Reshape", net.op("GatherV2", words, ids, net.const(0, np.int32)), net.ints(-1, width))
    absent = net.op("Sub", net.const(1, dtype), net.op("Cast", mask, DstT=element(dtype)))
    bias = net.op("Reshape", net.op("Mul", absent, net.const(-1e4, dtype)), net.ints(batch, 1, 1, length))

    def swap(value):
        return net.op("Transpose", value, net.ints(0, 2, 1, 3))

    for _ in range(depth):
        q, k, v = (
            swap(net.op("Reshape", net.dense(x, width, width), net.ints(batch, length, heads, -1))) for _ in "qkv"
        )
        scores = net.op("Mul", net.op("BatchMatMulV2", q, k, adj_y=True), net.const((width // heads) ** -0.5, dtype))
        context = swap(net.op("BatchMatMulV2", net.op("Softmax", net.op("AddV2", scores, bias)), v))
        attended = net.dense(net.op("Reshape", context, net.ints(-1, width)), width, width)
        x = net.layer_norm(net.op("AddV2", x, attended), width)
        x = net.layer_norm(
            net.op("AddV2", x, net.dense(net.gelu(net.dense(x, width, 4 * width)), 4 * width, width)), width
        )
    present = np.tile(np.arange(length) < length * 3 // 4, (batch, 1)).astype(np.int32)
    return net.finish(x, {"ids": net.numbers.integers(0, vocabulary, (batch, length), np.int32), "mask": present})


def separable(dtype=np.float32, batch=2, size=8, width=16):
    """A padded convolution, and then a depthwise and a pointwise one beside a residual."""
    net = _Net(dtype)
    x, feeds = net.feed("x", batch, size, size, 3)
    x = net.op("Relu", net.conv(x, 3, 3, width))
    y = net.op("DepthwiseConv2dNative", x, net.weights(3, 3, width, 1), strides=(1, 1, 1, 1), padding="SAME")
    x = net.op("AddV2", x, net.conv(net.op("Relu", y), 1, width, width))
    return net.finish(net.dense(net.op("Mean", x, net.ints(1, 2)), width, 10), feeds)


def repeated_mlp(dtype=np.float32, batch=4, width=48, steps=3):
    """Two layers and a residual in a While loop."""
    net = _Net(dtype)
    x, feeds = net.feed("x", batch, width)

    def step(g, t, x, first, second):
        y = g.op("AddV2", x, g.op("MatMul", g.op("Relu", g.op("MatMul", x, first)), second))
        return [g.op("AddV2", t, g.const(1, np.int32)), y, first, second]

    carried = [net.const(0, np.int32), x, net.weights(width, 2 * width), net.weights(2 * width, width)]
    dtypes = [tensor.dtype for tensor in carried]
    more = net.function("more", dtypes, lambda g, t, *_: g.op("Less", t, g.const(steps, np.int32)))
    return net.finish(net.op("While", carried, cond=more, body=net.function("step", dtypes, step))[1], feeds)


def embedding(dtype=np.float32, length=12, width=32, vocabulary=500):
    """Any number of words is looked up and projected."""
    net = _Net(dtype)
    ids = net.placeholder("ids", (None,), np.int32)
    words = net.op("GatherV2", net.weights(vocabulary, width), ids, net.const(0, np.int32))
    return net.finish(net.dense(words, width, width), {"ids": net.numbers.integers(0, vocabulary, length, np.int32)})


def lstm(dtype=np.float32, batch=4, length=6, width=32):
    """A While loop over tensor lists, as Keras makes."""
    net = _Net(dtype)
    x, feeds = net.feed("x", length, batch, width)
    shape, kind = net.ints(batch, width), element(dtype)
    steps = net.op("TensorListFromTensor", x, shape)
    states = net.op("TensorListReserve", shape, net.const(length, np.int32), element_dtype=kind)

    def step(g, t, h, c, steps, states, w):
        item = g.op("TensorListGetItem", steps, t, g.const([batch, width], np.int32), element_dtype=kind)
        one = g.const(1, np.int32)
        i, f, o, new = g.op("Split", one, g.op("MatMul", g.op("ConcatV2", [item, h], one), w), num_split=4)
        c = g.op("AddV2", g.op("Mul", g.op("Sigmoid", f), c), g.op("Mul", g.op("Sigmoid", i), g.op("Tanh", new)))
        h = g.op("Mul", g.op("Sigmoid", o), g.op("Tanh", c))
        return [g.op("AddV2", t, one), h, c, steps, g.op("TensorListSetItem", states, t, h), w]

    zeros = net.const(np.zeros((batch, width)), dtype)
    carried = [net.const(0, np.int32), zeros, zeros, steps, states, net.weights(2 * width, 4 * width)]
    dtypes = [tensor.dtype for tensor in carried]
    more = net.function("more", dtypes, lambda g, t, *_: g.op("Less", t, g.const(length, np.int32)))
    states = net.op("While", carried, cond=more, body=net.function("step", dtypes, step))[4]
    return net.finish(net.op("TensorListStack", states, shape, element_dtype=kind), feeds)
