"""Convolutions, pooling, padding, cropping and upsampling."""

from .draw import draws


def _window(d, rank, *, equal_strides=False):
    """Keras takes strides or dilation, and not both."""
    sizes = (d.size(1, 3),) * rank if equal_strides else d.sizes(rank, 1, 3)
    options = {"kernel_size": d.pick(d.size(1, 3), d.sizes(rank, 1, 3)), "padding": d.pick("valid", "same")}
    return options | {d.pick("strides", "dilation_rate"): sizes, "data_format": d.data_format()}


def _output(d):
    return {"activation": d.activation(), "use_bias": d.flag()}


@draws()
def conv(d):
    rank, groups = d.size(1, 3), d.pick(1, 1, 2, 3)
    options = _window(d, rank) | _output(d)
    if rank == 1 and options["data_format"] == "channels_last" and d.flag():
        options["padding"] = "causal"
    layer = getattr(d.layers, f"Conv{rank}D")(groups * d.size(), groups=groups, **options)
    return layer(d.image(options["data_format"], d.sizes(rank, 7, 9), groups * d.size(1, 2)))


@draws()
def conv_transpose(d):
    rank = d.size(1, 3)
    options = _window(d, rank, equal_strides=d.flag()) | _output(d)
    if "dilation_rate" in options and (d.generation == 2 or d.is_training):  # TensorFlow has few of these on a CPU
        options["dilation_rate"] = max(options["dilation_rate"]) if rank == 2 and d.generation == 2 else 1
    if min(options.get("strides", [1])) > 1 and d.flag():
        options["output_padding"] = tuple(d.size(1, stride - 1) for stride in options["strides"])
    layer = getattr(d.layers, f"Conv{rank}DTranspose")(d.size(), **options)
    return layer(d.image(options["data_format"], d.sizes(rank, 2), d.size(), "dilation_rate" not in options))


@draws()
def depthwise_and_separable(d):
    rank = d.size(1, 2)
    options = _window(d, rank, equal_strides=True) | _output(d) | {"depth_multiplier": d.size(1, 3)}
    x = d.image(options["data_format"], d.sizes(rank, 7, 9), d.size(1, 3))
    depthwise = getattr(d.layers, f"DepthwiseConv{rank}D")(**options)
    if (d.generation, rank, options["data_format"]) == (2, 1, "channels_last") and d.flag():
        options["padding"], d.is_in_keras3 = "causal", False
    return [depthwise(x), getattr(d.layers, f"SeparableConv{rank}D")(d.size(), **options)(x)]


@draws(2)
def locally_connected(d):
    rank, implementation, data_format = d.size(1, 2), d.size(1, 3), d.data_format()
    padding, d.is_in_keras3 = "valid" if implementation == 1 else d.pick("valid", "same"), False
    layer = getattr(d.layers, f"LocallyConnected{rank}D")(
        d.size(1, 3), d.sizes(rank, 1, 3), d.sizes(rank, 1, 2), padding, data_format, implementation=implementation,
        **_output(d),
    )  # fmt: skip
    return layer(d.image(data_format, d.sizes(rank, 3, 5), d.size(1, 3), is_open=False))


@draws(2)
def fourier_features(d):
    d.is_in_keras3 = False
    options = d.some(kernel_initializer=["laplacian", d.keras.initializers.HeNormal()], scale=[2.0], trainable=[True])
    return d.layers.experimental.RandomFourierFeatures(d.size(), **options)(d.floats(3))


@draws()
def pooling(d):
    rank, kind, data_format = d.size(1, 3), d.pick("Max", "Average"), d.data_format()
    options = d.some(strides=[1, d.sizes(rank, 1, 3)], padding=["same"])
    x = d.image(data_format, d.sizes(rank, 3, 7), d.size())
    return [
        getattr(d.layers, f"{kind}Pooling{rank}D")(d.sizes(rank, 1, 3), data_format=data_format, **options)(x),
        getattr(d.layers, f"Global{kind}Pooling{rank}D")(data_format=data_format, keepdims=d.flag())(x),
    ]


@draws(3)
def adaptive_pooling(d):
    rank, data_format = d.size(1, 3), d.data_format()
    sizes = d.sizes(rank, 1 + d.is_training, 4)  # for 1, the gradient of Keras reads memory that was never written
    layer = getattr(d.layers, f"Adaptive{d.pick('Max', 'Average')}Pooling{rank}D")
    x = d.image(data_format, d.sizes(rank, 5, 9), d.size(), is_open=False)
    return layer(sizes[0] if rank == 1 or d.flag() else sizes, data_format=data_format)(x)


@draws()
def margins(d):
    rank = d.size(1, 3)
    options = {"data_format": d.data_format()} if rank > 1 else {}
    pairs = tuple(d.sizes(2, 0, 2) for _ in range(rank))
    amount = d.pick(1, pairs[0]) if rank == 1 else d.pick(1, d.sizes(rank, 0, 2), pairs)
    x = d.image(options.get("data_format"), d.sizes(rank, 5, 6), 2)
    padding = options | ({"data_format": d.data_format()} if d.generation == 3 else {})
    return [
        getattr(d.layers, f"Cropping{rank}D")(amount, **options)(x),
        getattr(d.layers, f"ZeroPadding{rank}D")(amount, **padding)(x),
    ]


@draws()
def upsampling(d):
    rank = d.pick(1, 2, 2, 3)
    options = {"data_format": d.data_format()} if rank > 1 else {}
    if rank == 2:
        options["interpolation"] = d.pick("nearest", "bilinear", "bicubic", "lanczos3", *["area"] * (not d.is_training))
    size = d.size(1, 3) if rank == 1 or d.flag() else d.sizes(rank, 1, 3)
    x = d.image(options.get("data_format"), d.sizes(rank), 2, is_open=rank < 3)
    return getattr(d.layers, f"UpSampling{rank}D")(size, **options)(x)
