"""Write twelve whole jobs as cases for race.py: make_workloads.py OUT_DIR [NAME ...]

A job is a network with its decoding or post-processing, or one on a long sequence, a large image or a large batch.
Weights are seeded and random. Needs tensorflow-cpu and tf-keras.
"""

from __future__ import annotations

import functools
from typing import TypeAlias

import numpy as np
from make_models import Layer, Model, bert, dense, image_classifier, keras, layer_norm, layers, normal, tf, write_cases
from numpy.random import Generator

Tensors: TypeAlias = list[tf.Tensor]


def decoder_block(rng: Generator, width: int, heads: int) -> Layer:
    """A pre-norm block. Its cache is [keys and values, heads, positions, features], and comes back longer."""
    project, merge = dense(rng, width, 3 * width), dense(rng, width, width)
    expand, contract = dense(rng, width, 4 * width), dense(rng, 4 * width, width)
    before_attention, before_mlp = layer_norm(rng, width), layer_norm(rng, width)
    features = width // heads

    def apply(x: tf.Tensor, cache: tf.Tensor, is_visible: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        by_position = tf.reshape(project(before_attention(x)), [-1, 3, heads, features])
        by_head = tf.transpose(by_position, [1, 2, 0, 3])
        cache = tf.concat([cache, by_head[1:]], 2)
        scores = tf.matmul(by_head[0], cache[0], transpose_b=True) * features**-0.5
        context = tf.matmul(tf.nn.softmax(tf.where(is_visible, scores, -1e9)), cache[1])
        x = x + merge(tf.reshape(tf.transpose(context, [1, 0, 2]), [-1, width]))
        return x + contract(tf.nn.gelu(expand(before_mlp(x)), approximate=True)), cache

    return apply


def generate(rng: Generator) -> Model:
    """A language model continues a prompt of 8 tokens greedily, to 40."""
    width, heads, vocabulary, prompt_length, full_length = 512, 8, 8000, 8, 40
    embeddings, positions = normal(rng, vocabulary, width, scale=0.3), normal(rng, full_length, width)
    logits = dense(rng, width, vocabulary)
    blocks = [decoder_block(rng, width, heads) for _ in range(4)]

    def extend(text: tf.Tensor, unread: tf.Tensor, caches: Tensors) -> tuple[tf.Tensor, tf.Tensor, Tensors]:
        start, count = tf.shape(caches[0])[2], tf.shape(unread)[1]
        places = start + tf.range(count)
        is_visible = tf.range(start + count) <= places[:, None]
        x, longer = tf.gather(embeddings, unread[0]) + tf.gather(positions, places), []
        for block, cache in zip(blocks, caches):
            x, cache = block(x, cache, is_visible)
            longer.append(cache)
        chosen = tf.argmax(logits(x[-1:]), -1, tf.int32)[None]
        return tf.concat([text, chosen], 1), chosen, longer

    def forward(prompt: tf.Tensor) -> tf.Tensor:
        tokens, cache = tf.TensorShape([1, None]), tf.TensorShape([2, heads, None, width // heads])
        empty = tf.zeros([extent or 0 for extent in cache])
        text, _, _ = tf.while_loop(
            lambda text, *_: tf.shape(text)[1] < full_length,
            extend,
            (prompt, prompt, [empty] * len(blocks)),
            shape_invariants=(tokens, tokens, [cache] * len(blocks)),
        )
        return text

    return forward, [rng.integers(0, vocabulary, (1, prompt_length), dtype=np.int32)]


def long_attention(rng: Generator) -> Model:
    return bert(rng, depth=2, width=384, heads=6, length=1500, vocabulary=1000)


def detector(rng: Generator) -> Model:
    """A single-shot detector, from the pixels of a photograph to the 100 best scores that survive suppression."""
    side, anchors, columns = 320, 3, 4 + 20
    mobilenet = keras.applications.MobileNetV2((side, side, 3), alpha=0.5, include_top=False, weights=None)
    for norm in (layer for layer in mobilenet.layers if isinstance(layer, layers.BatchNormalization)):
        norm.momentum = 0.0  # so that one batch sets its statistics
    mobilenet(normal(rng, 2, side, side, 3, scale=0.4), training=True)
    maps = [mobilenet.get_layer(name).output for name in ("block_6_expand_relu", "block_13_expand_relu")]
    network = keras.Model(mobilenet.input, [layers.Conv2D(anchors * columns, 1)(x) for x in maps])
    priors = np.float32(rng.uniform(0, 1, (anchors * sum(x.shape[1] * x.shape[2] for x in maps), 2)))

    def forward(pixels: tf.Tensor) -> tf.Tensor:
        predictions = network(tf.image.resize(pixels, [side, side]) / 127.5 - 1, training=False)
        rows = tf.concat([tf.reshape(x, [-1, columns]) for x in predictions], 0)
        centres, radii = priors + 0.02 * rows[:, :2], 0.1 * tf.exp(0.2 * rows[:, 2:4])
        corners = tf.concat([centres - radii, centres + radii], 1)

        def survivors(scores: tf.Tensor) -> tf.Tensor:
            kept = tf.image.non_max_suppression(corners, scores, 100, iou_threshold=0.6, score_threshold=0.3)
            return tf.gather(scores, kept)

        by_class = tf.unstack(tf.sigmoid(rows[:, 4:]), axis=1)
        return tf.math.top_k(tf.concat([survivors(scores) for scores in by_class], 0), 100).values

    return forward, [rng.integers(0, 256, (1, 480, 640, 3), dtype=np.uint8)]


def resnet50_batch16(rng: Generator) -> Model:
    return image_classifier(rng, keras.applications.ResNet50, batch=16)


def upscaler(rng: Generator) -> Model:
    """Super-resolution by two, in layers of 8 to 32 channels."""
    image = keras.Input((360, 640, 1))
    x = layers.PReLU(shared_axes=[1, 2])(layers.Conv2D(32, 5, padding="same")(image))
    for channels, window in zip((8, 8, 8, 32), (1, 3, 3, 1)):
        x = layers.LeakyReLU(0.2)(layers.Conv2D(channels, window, padding="same")(x))
    network = keras.Model(image, layers.Conv2D(4, 1)(x))
    return lambda x: tf.nn.depth_to_space(network(x), 2), [normal(rng, 1, *image.shape[1:])]


def segmenter(rng: Generator) -> Model:
    """An atrous pyramid. The result is the probability of each pixel's likeliest class."""

    def separable(channels: int, **options: int) -> Layer:
        return layers.SeparableConv2D(channels, 3, padding="same", activation="relu", **options)

    image = keras.Input((256, 256, 3))
    features = keras.Sequential([separable(channels, strides=2) for channels in (24, 48, 96)])(image)
    pyramid = layers.Concatenate()([separable(96, dilation_rate=rate)(features) for rate in (1, 6, 12)])
    mixed = layers.Conv2D(96, 1, activation="relu")(pyramid)
    network = keras.Model(image, layers.Conv2D(21, 1)(mixed))

    def forward(x: tf.Tensor) -> tf.Tensor:
        return tf.reduce_max(tf.nn.softmax(tf.image.resize(network(x), image.shape[1:3])), axis=-1)

    return forward, [normal(rng, 1, *image.shape[1:])]


def wavenet(rng: Generator) -> Model:
    """Eight gated layers, each with twice the dilation of the last."""

    def causal(**options: object) -> Layer:
        return layers.Conv1D(64, 2, padding="causal", **options)

    samples = keras.Input((8000, 1))
    x, residuals = causal()(samples), []
    for level in range(8):
        signal = causal(dilation_rate=2**level, activation="tanh")(x)
        gate = causal(dilation_rate=2**level, activation="sigmoid")(x)
        residuals.append(residual := layers.Conv1D(64, 1)(signal * gate))
        x = x + residual
    network = keras.Model(samples, layers.Conv1D(16, 1)(layers.Add()(residuals)))
    return network, [normal(rng, 1, *samples.shape[1:])]


def video(rng: Generator) -> Model:
    """Three-dimensional convolutions over 16 frames."""
    x = clip = keras.Input((16, 56, 56, 3))
    for channels in (32, 64, 128):
        x = layers.MaxPool3D()(layers.Conv3D(channels, 3, padding="same", activation="relu")(x))
    return keras.Model(clip, layers.Dense(10)(layers.GlobalAveragePooling3D()(x))), [normal(rng, 1, *clip.shape[1:])]


def text_reader(rng: Generator) -> Model:
    """Character recognition on eight lines, with bidirectional LSTMs over the columns of a feature map."""
    x = line = keras.Input((128, 32, 1))
    for channels in (32, 64):
        x = layers.MaxPool2D()(layers.Conv2D(channels, 3, padding="same", activation="relu")(x))
    x = layers.Dense(64, activation="relu")(layers.Reshape((x.shape[1], -1))(x))
    for units in (128, 64):
        x = layers.Bidirectional(layers.LSTM(units, return_sequences=True))(x)
    return keras.Model(line, layers.Dense(80, activation="softmax")(x)), [normal(rng, 8, *line.shape[1:])]


def retrieval(rng: Generator) -> Model:
    """The 100 best scores of 200,000 items, for each of eight queries."""
    items, embed = normal(rng, 200_000, 64), dense(rng, 32, 64)

    def forward(queries: tf.Tensor) -> tf.Tensor:
        scores = tf.matmul(tf.nn.l2_normalize(embed(queries), axis=-1), items, transpose_b=True)
        return tf.math.top_k(scores, 100).values

    return forward, [normal(rng, 8, 32)]


def graph_network(rng: Generator) -> Model:
    """Two rounds of message passing along 200,000 random edges."""
    nodes, width = 20_000, 64
    updates = [dense(rng, width, width), dense(rng, width, width)]

    def forward(states: tf.Tensor, sources: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        for update in updates:
            received = tf.math.unsorted_segment_mean(tf.gather(states, sources), targets, nodes)
            states = tf.nn.relu(update(states + received))
        return states

    states = normal(rng, nodes, width)
    sources, targets = rng.integers(0, nodes, (2, 200_000), dtype=np.int32)
    return forward, [states, sources, targets]


def channels_first(rng: Generator) -> Model:
    """A style network as exported from PyTorch: NCHW, but for each convolution. It has instance norm and Mish."""

    def block(x: tf.Tensor, convolve: Layer) -> tf.Tensor:
        padded = tf.pad(x, [(0, 0)] * 2 + [(1, 1)] * 2, mode="REFLECT")
        y = tf.transpose(convolve(tf.transpose(padded, [0, 2, 3, 1])), [0, 3, 1, 2])
        mean, variance = tf.nn.moments(y, axes=[2, 3], keepdims=True)
        normalised = (y - mean) * tf.math.rsqrt(variance + 1e-5)
        return normalised * tf.tanh(tf.nn.softplus(normalised))

    convolutions = [layers.Conv2D(64, 3) for _ in range(4)]
    return lambda x: functools.reduce(block, convolutions, x), [normal(rng, 1, 3, 112, 112)]


WORKLOADS = [
    channels_first, detector, generate, graph_network, long_attention, resnet50_batch16,
    retrieval, segmenter, text_reader, upscaler, video, wavenet,
]  # fmt: skip

if __name__ == "__main__":
    write_cases(__doc__, WORKLOADS)
