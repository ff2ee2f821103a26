from itertools import pairwise

import numpy as np

from support.op_draws.dice import FLOATS, PRECISE, REALS, draws


@draws("Softmax LogSoftmax")
def softmax(d):
    return d.tensor(d.shape(1), *FLOATS, high=20), {}


@draws("SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits")
def cross_entropy(d):
    logits = d.tensor(d.shape(2, 2, empty=0), *PRECISE)
    return logits, d.indices([len(logits)], logits.shape[1]) if "Sparse" in d.op else d.like(logits, low=0), {}


@draws("BiasAdd BiasAddGrad")
def bias(d):
    x, layout = d.tensor(d.shape(2, 5), *PRECISE), d.pick("NHWC", "NCHW")
    vector = d.tensor([x.shape[1 if layout == "NCHW" else -1]], x.dtype)
    return x, *[vector] * (d.op == "BiasAdd"), {"data_format": layout}


class Windows:
    """A geometry, with the extents that it gives."""

    def __init__(self, d, count, *, dilates=False, explicit=False, one_stride=False, skips=True):
        self.window, self.strides = d.ints(count, 1, 3), [d.int(1, 3)] * count if one_stride else d.ints(count, 1, 3)
        self.dilations = d.ints(count, 1, 2) if dilates else [1] * count
        reach = [(k - 1) * r + 1 for k, r in zip(self.window, self.dilations)]
        self.extents = [n + d.int(0, 5) for n in reach]
        self.padding = d.pick("SAME", "VALID", *["EXPLICIT"] * explicit)
        if self.padding == "SAME" and not skips:
            self.strides = list(map(min, self.strides, self.window))
        self.pads = [d.ints(2, 0, k - 1) if self.padding == "EXPLICIT" else [0, 0] for k in self.window]
        spans = [n if self.padding == "SAME" else n + sum(p) - r + 1 for n, p, r in zip(self.extents, self.pads, reach)]
        self.size = [-(-span // stride) for span, stride in zip(spans, self.strides)]

    def attrs(self):
        explicit = {"explicit_paddings": [0, 0, *np.ravel(self.pads).tolist(), 0, 0]}
        return {"strides": [1, *self.strides, 1], "padding": self.padding} | (
            explicit if self.padding == "EXPLICIT" else {}
        )


@draws("""Conv2D Conv3D DepthwiseConv2dNative Conv2DBackpropInput Conv2DBackpropFilter Conv3DBackpropInputV2
    Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropInput DepthwiseConv2dNativeBackpropFilter""")
def convolution(d):
    count, depthwise = 3 if "3D" in d.op else 2, "Depthwise" in d.op
    # Where a stride skips cells, TensorFlow's Conv3D without oneDNN pads otherwise than its own gradients do.
    path = Windows(d, count, dilates=d.op == "Conv2D", explicit=count == 2, one_stride=depthwise, skips=count == 2)
    batch, depth, filters, dtype = d.int(1, 2), d.pick(1, 3, 17), d.pick(1, 2, 20), d.pick(*PRECISE)
    groups = d.pick(1, 1, 2) if d.op == "Conv2D" else 1
    x, w = (
        d.tensor([batch, *path.extents, depth * groups], dtype),
        d.tensor([*path.window, depth, filters * groups], dtype),
    )
    dy = d.tensor([batch, *path.size, filters * (depth if depthwise else 1)], dtype)
    attrs = path.attrs() | {"dilations": [1, *path.dilations, 1]}
    if "Input" in d.op:
        return d.fixed(x.shape), w, dy, attrs
    return (x, d.fixed(w.shape), dy, attrs) if "Filter" in d.op else (x, w, attrs)


@draws("""MaxPool MaxPoolV2 MaxPool3D AvgPool AvgPool3D MaxPoolWithArgmax AvgPoolGrad AvgPool3DGrad MaxPoolGrad
    MaxPool3DGrad MaxPoolGradGrad""")
def pooling(d):
    path = Windows(d, 3 if "3D" in d.op else 2, explicit=d.op == "MaxPool")
    batch, depth = d.int(1, 2), d.pick(1, 3, 17)
    x, dy = d.tensor([batch, *path.extents, depth]), d.tensor([batch, *path.size, depth])
    attrs = path.attrs() | {"ksize": [1, *path.window, 1]}
    if d.op == "MaxPoolV2":
        return x, d.fixed(attrs.pop("ksize")), d.fixed(attrs.pop("strides")), attrs
    if "Argmax" in d.op:
        return x, attrs | {"include_batch_in_index": d.flag()}
    if "Grad" not in d.op:
        return x, attrs
    if "Avg" in d.op:
        return d.fixed(x.shape), dy, attrs
    return x, greatest_of_windows(x, path), d.like(x) if "GradGrad" in d.op else dy, attrs


@draws("FractionalMaxPool FractionalAvgPool", slow=True)
def fractional_pooling(d):
    attrs = {"pooling_ratio": [1.0, *d.rng.uniform(1, 3, 2), 1.0], "deterministic": True, "seed": d.int(1, 99)}
    return d.tensor([2, *d.ints(2, 3, 19), 3], *REALS), attrs | {"pseudo_random": d.flag(), "overlapping": d.flag()}


@draws("FractionalMaxPoolGrad FractionalAvgPoolGrad", slow=True)
def fractional_pooling_gradients(d):
    rows, columns = (np.cumsum([0, *d.ints(d.int(1, 4), 1, 3)]) for _ in range(2))
    x, overlaps = d.tensor([2, rows[-1], columns[-1], 3], *REALS), d.flag()
    cells = [[x[:, a : z + overlaps, c : e + overlaps] for c, e in pairwise(columns)] for a, z in pairwise(rows)]
    y = np.moveaxis(np.array([[cell.max((1, 2)) for cell in row] for row in cells]), 2, 0)
    first = [x, y] if "Max" in d.op else [d.fixed(x.shape, "int64")]
    return *first, d.like(y), rows, columns, {"overlapping": overlaps}


@draws("CTCGreedyDecoder CTCBeamSearchDecoder CTCLoss", slow=True)
def connectionist(d):
    times, batch, classes = d.int(4, 24), d.int(1, 4), d.pick(3, 4, 12)
    logits = d.tensor([times, batch, classes])  # for float64 too, TensorFlow adds chances in float32
    lengths = d.tensor([batch], "int32", low=2, high=times)
    if "Greedy" in d.op:
        return logits, lengths, {"merge_repeated": d.flag(), "blank_index": d.int(-3, 2)}
    if "Beam" in d.op:
        return logits, lengths, {"beam_width": d.pick(2, 5, 30), "top_paths": 2, "merge_repeated": d.flag()}
    places = np.argwhere(np.arange(6) < d.tensor([batch, 1], "int32", low=0, high=6))
    flags = "preprocess_collapse_repeated", "ctc_merge_repeated", "ignore_longer_outputs_than_inputs"
    return logits, places, d.indices([len(places)], classes - 1, "int32"), lengths, {name: d.flag() for name in flags}


def greatest_of_windows(x, path):
    result = np.empty((len(x), *path.size, x.shape[-1]), x.dtype)
    spare = [max((n - 1) * s + k - e, 0) // 2 for n, s, k, e in zip(path.size, path.strides, path.window, path.extents)]
    for at in np.ndindex(*path.size):
        cuts = (slice(max(i * s - p, 0), i * s - p + k) for i, s, p, k in zip(at, path.strides, spare, path.window))
        result[:, *at] = x[:, *cuts].max(tuple(range(1, x.ndim - 1)))
    return result


@draws("Dilation2D Dilation2DBackpropInput Dilation2DBackpropFilter ExtractImagePatches ExtractVolumePatches")
def patches(d):
    path = Windows(d, 3) if "Volume" in d.op else Windows(d, 2, dilates=True)
    x = d.tensor([2, *path.extents, 3], *PRECISE)
    attrs = path.attrs() | ({} if "Volume" in d.op else {"rates": [1, *path.dilations, 1]})
    if "Dilation" in d.op:
        return (
            x,
            d.tensor([*path.window, 3], x.dtype),
            *[d.tensor([2, *path.size, 3], x.dtype)] * ("Back" in d.op),
            attrs,
        )
    return x, attrs | {"ksizes": [1, *path.window, 1]}


@draws("FusedBatchNorm FusedBatchNormV3 FusedBatchNormGradV3")
def batch_norm(d):
    x, layout = d.tensor(d.shape(4, 4, empty=0)), d.pick("NHWC", "NCHW")
    vectors = [d.tensor([x.shape[layout.index("C")]], low=0.1) for _ in range(4)]
    attrs = {"data_format": layout, "is_training": d.flag(), "epsilon": 0.01}
    if "Grad" in d.op:
        return d.like(x), x, *vectors, attrs
    return x, *vectors, attrs | {"exponential_avg_factor": d.pick(1.0, 0.25)}


@draws("LRN LRNGrad")
def local_response(d):
    x = d.tensor(d.shape(4, 4, empty=0))
    attrs = {"depth_radius": d.int(0, 3), "bias": 1.5, "alpha": 0.3, "beta": d.pick(0.5, 0.75, 1.0)}
    return x, *[d.like(x) for _ in range(2 * ("Grad" in d.op))], attrs


@draws("""FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel
    FakeQuantWithMinMaxArgsGradient FakeQuantWithMinMaxVarsGradient FakeQuantWithMinMaxVarsPerChannelGradient""")
def fake_quant(d):
    x = d.tensor(d.shape(1, empty=0))
    shape = x.shape[-1:] if "Channel" in d.op else ()
    low = d.tensor(shape, high=1)
    limits = [low, low + d.tensor(shape, low=0.5)]
    operands, attrs = [d.like(x)] * ("Gradient" in d.op) + [x], {"num_bits": d.int(2, 8), "narrow_range": d.flag()}
    if "Args" in d.op:
        return *operands, attrs | dict(zip(("min", "max"), map(float, limits)))
    return *operands, *limits, attrs


@draws("LSTMBlockCell LSTMBlockCellGrad BlockLSTM BlockLSTMV2 BlockLSTMGrad BlockLSTMGradV2")
def lstm(d):
    steps, batch, inputs, cells = d.ints(4, 1, 4)
    states = [d.tensor([batch, cells], low=-1, high=1) for _ in range(10)]
    weights = [d.tensor(shape) for shape in ([inputs + cells, 4 * cells], [cells], [cells], [cells], [4 * cells])]
    attrs = {"use_peephole": d.flag()}
    if "BlockLSTMGrad" in d.op:
        histories = [d.tensor([steps, batch, cells], low=-1, high=1) for _ in range(9)]
        return (
            d.fixed(d.int(1, steps), "int64"),
            d.tensor([steps, batch, inputs]),
            *states[:2],
            *weights,
            *histories,
            attrs,
        )
    if "Grad" in d.op:
        return d.tensor([batch, inputs]), *states[:2], *weights, *states[2:], attrs
    attrs["cell_clip"] = d.pick(-1.0, 0.5)
    if "Cell" in d.op:
        return d.tensor([batch, inputs]), *states[:2], *weights, attrs
    return d.fixed(steps, "int64"), d.tensor([steps, batch, inputs]), *states[:2], *weights, attrs


@draws("GRUBlockCell GRUBlockCellGrad")
def gru(d):
    batch, inputs, cells = d.ints(3, 1, 4)
    shapes = [
        [batch, inputs],
        [batch, cells],
        [inputs + cells, 2 * cells],
        [inputs + cells, cells],
        [2 * cells],
        [cells],
    ]
    return *map(d.tensor, shapes + [[batch, cells]] * (4 * ("Grad" in d.op))), {}


@draws("Conv")
def any_convolution(d):
    path, batch = Windows(d, d.int(2, 3)), d.ints(d.int(1, 2), 1, 2)
    if len(path.window) == 3:  # with longer strides, TensorFlow's SAME padding here differs from its Conv3D's
        path.strides = list(map(min, path.strides, path.window))
    return (
        d.tensor([*batch, *path.extents, 3]),
        d.tensor([*path.window, 3, 4]),
        path.attrs() | {"batch_dims": len(batch)},
    )


@draws("FusedPadConv2D FusedResizeAndPadConv2D")
def fused_convolution(d):
    """One image: for later ones, TensorFlow's kernel disagrees with its own MirrorPad and Conv2D."""
    x, w = d.tensor([1, *d.ints(2, 4, 7), 3]), d.tensor([*d.ints(2, 1, 3), 3, 4])
    paddings = d.fixed([[0, 0], d.ints(2, 0, 2), d.ints(2, 0, 2), [0, 0]])
    attrs = {
        "mode": d.pick("REFLECT", "SYMMETRIC"),
        "strides": [1, *d.ints(2, 1, 2), 1],
        "padding": d.pick("SAME", "VALID"),
    }
    if "Resize" in d.op:
        return x, d.fixed(d.ints(2, 4, 9)), paddings, w, attrs | {"resize_align_corners": d.flag()}
    return x, paddings, w, attrs


@draws("QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4 QuantizeAndDequantizeV4Grad")
def quantize(d):
    x = d.tensor(d.shape(1, empty=0), *PRECISE)
    axis, bits = d.int(-1, x.ndim - 1), d.int(2, 8)
    shape = () if axis < 0 else [x.shape[axis]]
    limits = d.tensor(shape, x.dtype, high=0), d.tensor(shape, x.dtype, low=0)
    attrs = {"signed_input": d.flag(), "range_given": d.flag(), "narrow_range": d.flag(), "axis": axis}
    if "Grad" in d.op:
        return d.like(x), x, *limits, {"axis": axis}
    if "V3" in d.op:
        return x, *limits, d.fixed(bits), attrs
    attrs["range_given"] &= axis < 0  # TensorFlow's kernel refuses the vectors that its documents ask for
    return x, *limits, attrs | {"num_bits": bits, "round_mode": d.pick("HALF_UP", "HALF_TO_EVEN")}
