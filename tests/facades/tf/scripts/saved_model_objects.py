import os

import numpy as np
import tensorflow as tf

model = tf.saved_model.load("scorer")
x = tf.constant([[1.0, 2.0, 3.0]])
print(model(x), model(x, training=True), model(x, True).numpy(), model([[1.0, 0.0, 0.0]]))
print(model(tf.constant([[1, 2, 3]])), model(x, scale=tf.constant(2.0)), model(x, scale=3.0))
found = model.nested({"b": [2.0, 5], "a": np.float32([1, 4])})
print(found["z"].total, found["z"].largest.numpy(), found["a"])
print(model.inner.shift(tf.zeros([2])), model.words(tf.constant(["square circle", "", "blob"])).to_list())
print(os.path.basename(model.vocabulary.asset_path.numpy()), model.parts["a/b.c"][0].numpy())
try:
    model(tf.ones([1, 4]))
except ValueError:
    print("refused")


@tf.function
def doubled(batch):
    return model(batch) * 2 + model.signatures["serving_default"](batch)["scores"]


print(doubled(x).numpy(), model.w.shape, model.w.trainable, (model.w * 2).numpy())

model = tf.saved_model.load("scorer")
print(model(x), [int(model.count(word)) for word in ("old", "new", "new")], model.calls.numpy())
print(model.double(), model(x), model.signatures["serving_default"](x)["calls"])
model.w.assign(tf.ones([3, 2]))
print(model(x), tf.function(lambda word: model.count(word) * 10)(tf.constant("new")))

trainee = tf.saved_model.load("trainee")
trainee.step()
print(trainee.total(tf.SparseTensor([[0, 1]], np.float32([2]), [1, 3])), trainee.times(a=tf.constant(1.5)))
print(tf.constant(np.float32([1.5]), dtype=tf.uint8), [tf.constant(0.1)])
