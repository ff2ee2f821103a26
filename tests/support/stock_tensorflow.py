"""TensorFlow without oneDNN, whose quantised kernels round differently. The choice holds for a whole process."""

import functools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor


def _turn_off_onednn():
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"


@functools.cache
def _process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=_turn_off_onednn)


def _run(graph_def, feeds, outputs):
    import tensorflow as tf

    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graph_def), name="")
        try:
            return session.run(outputs, feeds)
        except tf.errors.OpError as error:
            return type(error)(None, None, error.message)


def stock_answer(graph_def, feeds, outputs):
    """The results with Grappler off, or the error."""
    return _process().submit(_run, graph_def.SerializeToString(), feeds, outputs).result()
