"""Writes, with TensorFlow, the files that the other scripts here load."""

import collections
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf_keras

rng = np.random.default_rng(0)
tf_keras.utils.set_random_seed(0)
keras.utils.set_random_seed(0)
Result = collections.namedtuple("Result", "total largest")

tf.io.write_file("photo.png", tf.io.encode_png(rng.integers(0, 256, (20, 30, 3), np.uint8)))
tf.io.write_file("sound.wav", tf.audio.encode_wav(rng.uniform(-1, 1, (64, 1)).astype(np.float32), 8000))
Path("labels.txt").write_text("circle\nsquare\ntriangle\ncross\n")


class Scorer(tf.Module):
    def __init__(self):
        self.w = tf.Variable(rng.normal(size=(3, 2)).astype(np.float32), name="w")
        self.parts = {"a/b.c": [tf.Variable([1.0, 2.0]), tf.Variable([3.0, 5.0])]}
        self.calls = tf.Variable(0, trainable=False)
        self.offset = tf.constant([10.0, 20.0])
        self.vocabulary = tf.saved_model.Asset("labels.txt")
        lines = tf.lookup.TextFileInitializer(self.vocabulary, tf.string, -2, tf.int64, -1)
        self.ids = tf.lookup.StaticHashTable(lines, -1)
        self.seen = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
        self.seen.insert(["old"], tf.constant([7], tf.int64))
        self.inner = tf.Module()
        self.inner.shift = tf.function(lambda x: x + self.offset + self.parts["a/b.c"][1], [tf.TensorSpec([2])])

    @tf.function
    def __call__(self, x, training=False, *, scale=1.0):
        y = tf.cast(x, tf.float32) @ self.w * scale
        return y * 0 if training else y + (100 if x.dtype == tf.int32 else 0)

    @tf.function(input_signature=[{"a": tf.TensorSpec([None]), "b": [tf.TensorSpec([]), tf.TensorSpec([], tf.int64)]}])
    def nested(self, given):
        total = tf.reduce_sum(given["a"]) * given["b"][0]
        return {"z": Result(total, tf.reduce_max(given["a"])), "a": [given["b"][1], None]}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def words(self, text):
        return tf.ragged.map_flat_values(self.ids.lookup, tf.strings.split(text))

    @tf.function(input_signature=[tf.TensorSpec([], tf.string)])
    def count(self, word):
        self.calls.assign_add(1)
        self.seen.insert(word, self.seen.lookup(word) + 1)
        return self.seen.lookup(word)

    @tf.function(input_signature=[])
    def double(self):
        self.w.assign(self.w * 2)

    @tf.function(input_signature=[tf.TensorSpec([None, 3], name="features")])
    def serve(self, x):
        return {"scores": tf.nn.softmax(x @ self.w), "calls": self.calls + 0}


scorer = Scorer()
for training in (False, True):
    scorer.__call__.get_concrete_function(tf.TensorSpec([None, 3]), training)
scorer.__call__.get_concrete_function(tf.TensorSpec([None, 3], tf.int32))
scorer.__call__.get_concrete_function(tf.TensorSpec([None, 3]), scale=tf.TensorSpec([]))
tf.saved_model.save(scorer, "scorer", signatures={"serving_default": scorer.serve})

trainee = tf.Module()
trainee.v, trainee.adam = tf.Variable([1.0, 2.0]), tf_keras.optimizers.legacy.Adam(0.1)
trainee.step = tf.function(lambda: trainee.adam.apply_gradients([(trainee.v * 2, trainee.v)]) is None)
trainee.step()
trainee.total = tf.function(lambda x: tf.reduce_sum(x.values) * trainee.v, [tf.SparseTensorSpec([None, 3])])
trainee.times = tf.function(lambda a, b=2: a * b).get_concrete_function(tf.TensorSpec([]))
tf.saved_model.save(trainee, "trainee")


def classifier(k):
    layers = [k.layers.Rescaling(1 / 255), k.layers.Conv2D(4, 3, activation="relu"), k.layers.BatchNormalization()]
    layers += [k.layers.Flatten(), k.layers.Dropout(0.5), k.layers.Dense(4)]
    return k.Sequential([k.Input((8, 8, 3), name="image"), *layers])


old = classifier(tf_keras)
old.save("keras2_folder")
old.save("classifier.h5")
new = classifier(keras)
new.save("classifier.keras")
new.export("keras3_export", verbose=False)
ids, price = tf_keras.Input((3,), name="ids", dtype="int32"), tf_keras.Input((1,), name="price")
joined = tf_keras.layers.Concatenate()([tf_keras.layers.Flatten()(tf_keras.layers.Embedding(9, 2)(ids)), price])
tf_keras.Model([ids, price], [tf_keras.layers.Dense(1)(joined), tf_keras.layers.Dense(2)(joined)]).save("two_heads")

v1 = tf.compat.v1
with tf.Graph().as_default(), v1.Session() as session:
    x = v1.placeholder(tf.float32, [None, 3], name="x")
    keep = v1.placeholder_with_default(1.0, [], name="keep_prob")
    w = v1.Variable(rng.normal(size=(3, 2)).astype(np.float32), name="weights", use_resource=False)
    b = v1.Variable([0.5, -0.5], name="bias", use_resource=True)
    y = tf.add(tf.matmul(x * keep, w), b, name="logits")
    step = v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(y**2), name="step")
    v1.add_to_collection("outputs", y)
    session.run(v1.global_variables_initializer())
    session.run(step, {x: [[1, 0, 1]]})
    v1.train.Saver(save_relative_paths=True).save(session, "checkpoints/model.ckpt", global_step=5)
    v1.saved_model.simple_save(session, "v1_export", {"input": x}, {"output": y})
