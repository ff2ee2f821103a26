"""Write the benchmark models as cases for race.py: make_models.py OUT_DIR [NAME ...]

Needs tensorflow-cpu, tf-keras and transformers==4.48.3. minilm is the published sentence encoder, with
batch size and length left unknown. The others have static shapes and seeded random weights, with
batch-norm statistics calibrated so that activations keep a realistic scale through the network.
densenet121 is for timing a cold compile, and is written only if it is named.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from freezing import Layer, Model, normal, tf, write_case  # isort: skip - it sets TensorFlow's environment first
import tf_keras as keras  # isort: skip
from numpy.random import Generator

layers = keras.layers


def dense(rng: Generator, n_in: int, n_out: int) -> Layer:
    w, b = normal(rng, n_in, n_out, scale=n_in**-0.5), normal(rng, n_out, scale=0.1)
    return lambda x: tf.nn.bias_add(tf.matmul(x, w), b)


def layer_norm(rng: Generator, width: int) -> Layer:
    gamma, beta = 1 + normal(rng, width, scale=0.1), normal(rng, width, scale=0.1)

    def apply(x: tf.Tensor) -> tf.Tensor:
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        return tf.nn.batch_normalization(x, mean, variance, beta, gamma, 1e-12)

    return apply


def image_classifier(
    rng: Generator, application: Callable[..., Any], size: int = 224, batch: int = 1, pixel_scale: float = 1.0
) -> Model:
    model = application(weights=None, classifier_activation=None, input_shape=(size, size, 3))
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
            if layer.scale:
                layer.gamma.assign(rng.uniform(0.2, 0.6, layer.gamma.shape))
            layer.beta.assign(rng.uniform(0.0, 0.5, layer.beta.shape))
    model(normal(rng, 4, size, size, 3, scale=pixel_scale), training=True)
    return lambda x: model(x, training=False), [normal(rng, batch, size, size, 3, scale=pixel_scale)]


def resnet50(rng: Generator) -> Model:
    return image_classifier(rng, keras.applications.ResNet50)


def mobilenet_v2(rng: Generator) -> Model:
    return image_classifier(rng, keras.applications.MobileNetV2)


def efficientnet_b0(rng: Generator) -> Model:
    return image_classifier(rng, keras.applications.EfficientNetB0, pixel_scale=64.0)


def densenet121(rng: Generator) -> Model:
    return image_classifier(rng, keras.applications.DenseNet121)


def bert(
    rng: Generator, depth: int = 6, width: int = 768, heads: int = 12, length: int = 128, vocabulary: int = 8192
) -> Model:
    words, positions = normal(rng, vocabulary, width), normal(rng, length, width)
    blocks = [
        [dense(rng, width, width) for _ in range(4)]
        + [dense(rng, width, 4 * width), dense(rng, 4 * width, width)]
        + [layer_norm(rng, width), layer_norm(rng, width)]
        for _ in range(depth)
    ]

    def split_heads(x: tf.Tensor) -> tf.Tensor:
        return tf.transpose(tf.reshape(x, [-1, length, heads, width // heads]), [0, 2, 1, 3])

    def forward(ids: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        x = tf.reshape(tf.gather(words, ids) + positions, [-1, width])
        bias = (1.0 - tf.cast(mask, tf.float32))[:, None, None, :] * -10000.0
        for query, key, value, out, up, down, norm1, norm2 in blocks:
            scores = tf.matmul(split_heads(query(x)), split_heads(key(x)), transpose_b=True)
            weights = tf.nn.softmax(scores * (width // heads) ** -0.5 + bias)
            context = tf.transpose(tf.matmul(weights, split_heads(value(x))), [0, 2, 1, 3])
            x = norm1(x + out(tf.reshape(context, [-1, width])))
            x = norm2(x + down(tf.nn.gelu(up(x))))
        return x

    ids = rng.integers(0, vocabulary, (1, length), dtype=np.int32)
    return forward, [ids, (np.arange(length) < 100).astype(np.int32)[None]]


def minilm(rng: Generator) -> Model:
    from transformers import TFAutoModel

    model = TFAutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", use_safetensors=True)
    ids = rng.integers(1000, 20000, (4, 48), dtype=np.int32)
    mask = np.int32(np.arange(48) < [[48], [40], [21], [9]])
    return lambda ids, mask: model(input_ids=ids, attention_mask=mask)[0], [ids, mask]


def lstm(rng: Generator) -> Model:
    model = keras.Sequential(
        [keras.Input((100, 64)), layers.LSTM(256, return_sequences=True), layers.LSTM(256), layers.Dense(10)]
    )
    return model, [normal(rng, 1, 100, 64)]


def recommender(rng: Generator, batch: int = 256, fields: int = 26, rows: int = 10_000, width: int = 32) -> Model:
    tables = [normal(rng, rows, width, scale=0.3) for _ in range(fields)]
    bottom = [dense(rng, 13, 128), dense(rng, 128, width)]
    top = [dense(rng, (fields + 1) ** 2 + width, 256), dense(rng, 256, 64)]
    head = dense(rng, 64, 1)

    def forward(numeric: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
        x = numeric
        for layer in bottom:
            x = tf.nn.relu(layer(x))
        features = tf.stack([x] + [tf.gather(t, ids[:, i]) for i, t in enumerate(tables)], axis=1)
        pairs = tf.matmul(features, features, transpose_b=True)
        x = tf.concat([x, tf.reshape(pairs, [-1, (fields + 1) ** 2])], axis=1)
        for layer in top:
            x = tf.nn.relu(layer(x))
        return tf.sigmoid(head(x))

    return forward, [normal(rng, batch, 13), rng.integers(0, rows, (batch, fields), dtype=np.int32)]


def small_mlp(rng: Generator) -> Model:
    first, second, head = dense(rng, 64, 128), dense(rng, 128, 128), dense(rng, 128, 10)
    return lambda x: tf.nn.softmax(head(tf.nn.relu(second(tf.nn.relu(first(x)))))), [normal(rng, 1, 64)]


def norm_gelu_softmax(rng: Generator) -> Model:
    norm = layer_norm(rng, 1024)
    return lambda x, y: tf.nn.softmax(tf.nn.gelu(norm(x + y), approximate=True)), [
        normal(rng, 2048, 1024),
        normal(rng, 2048, 1024),
    ]


def log_mel(rng: Generator) -> Model:
    mel = tf.signal.linear_to_mel_weight_matrix(64, 257, 16000, 125.0, 7500.0).numpy()
    return lambda x: tf.math.log(tf.matmul(tf.abs(tf.signal.stft(x, 400, 160, 512)), mel) + 1e-3), [
        normal(rng, 160_000)
    ]


def conv_bn_gradients(rng: Generator) -> Model:
    shapes = [(3, 3, 3, 32), (3, 3, 32, 64), (3, 3, 64, 128)]

    def forward(x: tf.Tensor, *filters: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(filters)
            for w in filters:
                ones = tf.ones(w.shape[-1])
                x = tf.compat.v1.nn.fused_batch_norm(tf.nn.conv2d(x, w, 1, "SAME"), ones, 0 * ones)[0]
                x = tf.nn.avg_pool2d(tf.nn.elu(x), 2, 2, "VALID")
            loss = tf.reduce_mean(tf.square(x - 1))
        return [loss, *tape.gradient(loss, filters)]

    return forward, [normal(rng, 32, 32, 32, 3)] + [normal(rng, *s, scale=0.1) for s in shapes]


MODELS = [
    resnet50, mobilenet_v2, efficientnet_b0, bert, minilm, lstm,
    recommender, small_mlp, norm_gelu_softmax, log_mel, conv_bn_gradients,
]  # fmt: skip


def write_cases(description: str, usual: Sequence[Callable[..., Model]], *others: Callable[..., Model]) -> None:
    """Write the cases that the command line names, or else the usual ones."""
    builders = {build.__name__: build for build in (*usual, *others)}
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", help=", ".join(builders))
    options = parser.parse_args()
    if strangers := set(options.names) - builders.keys():
        parser.error(f"there is no {', '.join(sorted(strangers))}; choose from {', '.join(builders)}")
    for build in [builders[name] for name in options.names] or usual:
        keras.utils.set_random_seed(0)
        write_case(options.out / build.__name__, *build(np.random.default_rng(0)), static=build is not minilm)


if __name__ == "__main__":
    write_cases(__doc__, MODELS, densenet121)
