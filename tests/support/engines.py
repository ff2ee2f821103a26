"""Opens sessions on a built graph with graphkiln or with TensorFlow, so that one scenario tests both."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import graphkiln as gk

ENGINES = ["cpu", "reference", pytest.param("tensorflow", marks=pytest.mark.oracle)]
TARGETS = ENGINES[:2]


@contextlib.contextmanager
def session_on(engine, graph, soft_placement=True):
    if engine != "tensorflow":
        with gk.Session(graph.proto, soft_placement, target=engine, py_funcs=graph.py_funcs) as session:
            yield session
        return
    session = _TensorFlowSession(graph, soft_placement)
    try:
        yield session
    finally:
        session.close()


class _TensorFlowSession:
    """Takes our tensors as fetches and feed keys, and raises our error classes."""

    def __init__(self, graph, soft_placement):
        self._tf = tf = pytest.importorskip("tensorflow")
        from tensorflow.python.ops import script_ops

        proto = tf.compat.v1.GraphDef.FromString(graph.proto.SerializeToString())
        self._callbacks = []  # TensorFlow holds them weakly
        for node in [*proto.node, *(node for function in proto.library.function for node in function.node_def)]:
            if "token" in node.attr:
                function = graph.py_funcs[node.attr["token"].s.decode()]
                if node.op == "EagerPyFunc":
                    types = [tf.as_dtype(number) for number in node.attr["Tout"].list.type]
                    function = script_ops.EagerFunc(function, types, False)
                self._callbacks.append(function)
                node.attr["token"].s = script_ops._py_funcs.insert(function).encode()
        config = tf.compat.v1.ConfigProto(allow_soft_placement=soft_placement, inter_op_parallelism_threads=16)
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        with tf.Graph().as_default():
            tf.import_graph_def(proto, name="")
            self._session = tf.compat.v1.Session(config=config)
        self.close = self._session.close

    def run(self, fetches, feeds=None):
        names = self._tf.nest.map_structure(lambda fetch: getattr(fetch, "name", fetch), fetches)
        try:
            return self._session.run(names, {getattr(key, "name", key): value for key, value in (feeds or {}).items()})
        except self._tf.errors.OpError as error:
            raise getattr(gk.errors, type(error).__name__)(error.message) from None


def together(*calls, timeout=60):
    """Each call's result or `OpError`, with all of them on threads of their own."""
    barrier = threading.Barrier(len(calls))

    def attempt(call):
        barrier.wait()
        try:
            return call()
        except gk.errors.OpError as error:
            return error

    pool = ThreadPoolExecutor(len(calls))
    try:
        return [future.result(timeout) for future in [pool.submit(attempt, call) for call in calls]]
    finally:
        pool.shutdown(wait=False)
