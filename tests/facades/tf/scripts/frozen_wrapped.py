import numpy as np
import tensorflow as tf


def function_of(graph_def, inputs, outputs):
    wrapped = tf.compat.v1.wrap_function(lambda: tf.compat.v1.import_graph_def(graph_def, name=""), [])
    find = wrapped.graph.as_graph_element
    return wrapped.prune(tf.nest.map_structure(find, inputs), tf.nest.map_structure(find, outputs))


with tf.io.gfile.GFile("shapes.pb", "rb") as f:
    graph_def = tf.compat.v1.GraphDef()
    graph_def.ParseFromString(f.read())

classify = function_of(graph_def, ["drawings:0"], ["probabilities:0"])
drawings = tf.constant(np.load("drawings.npy")[:2])
print(classify.inputs, classify.outputs)
print(classify(drawings)[0].numpy().round(4), classify(drawings=drawings)[0].shape)
print(tf.function(lambda x: tf.argmax(classify(x)[0], 1))(drawings))
