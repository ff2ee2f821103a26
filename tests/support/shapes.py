"""Compares the shapes that infer-shapes finds with those that TensorFlow infers for the same graph."""

import graphkiln.passes.pipelines  # noqa: F401 - registers the passes
from graphkiln.dialects.tf.kinds import data_results
from graphkiln.frontend.readers import read_model
from graphkiln.frontend.tensorflow.importer import Entry, import_graph
from graphkiln.ir.pass_manager import run_passes


def inferred_shapes(graph_def):
    """The shape of every tensor by name: a list with None for `?`, or None for an unknown rank."""
    module = import_graph(read_model(graph_def).graph, [whole := Entry()], whole=whole)
    run_passes(module, "infer-shapes", verify_each=True)
    return {
        f"{op.location.node}:{result.index}": None
        if (shape := result.type.shape) is None
        else [n if isinstance(n, int) else None for n in shape]
        for op in module.main.body.walk()
        if op.location.node
        for result in data_results(op)
    }


def _clash(a, b):
    return (
        a is not None
        and b is not None
        and (len(a) != len(b) or any(None not in (m, n) and m != n for m, n in zip(a, b)))
    )


def compare_shapes(graph, actual=None):
    """Lists of the tensors whose shapes contradict TensorFlow's or the `actual` ones, and of those that say less."""
    ours, contradictions, vaguer = inferred_shapes(graph.as_graph_def()), [], []
    for tensor in (result for op in graph.get_operations() for result in op.outputs):
        found, theirs = ours[tensor.name], None if tensor.shape.rank is None else tensor.shape.as_list()
        report = f"{tensor.name} ({tensor.op.type}): {found}, TensorFlow has {theirs}"
        seen = (actual or {}).get(tensor.name)
        if _clash(theirs, seen):  # a few of TensorFlow's shape functions disagree with their own kernels
            theirs = None
        if _clash(found, theirs) or _clash(found, seen):
            contradictions.append(report)
        elif theirs is not None and (found is None or any(m is None and n is not None for m, n in zip(found, theirs))):
            vaguer.append(report)
    return contradictions, vaguer
