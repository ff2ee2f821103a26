"""Takes mutated graphs from import to a run between guard pages."""

import contextlib
import math
import os
import random
import zlib
from pathlib import Path
from unittest import mock

import numpy as np
from google.protobuf.message import DecodeError

import graphkiln as gk
from graphkiln._formats.schema import message_class
from graphkiln._options import GUARD_SETTING
from graphkiln.dialects.tf.lowering.registry import lowerings
from graphkiln.dialects.tf.signatures import signature_of
from graphkiln.dialects.tf.tensors import read_tensor
from support import gpu_models
from support.fuzzing import encoded
from support.fuzzing.mutations import MOST_FED_ELEMENTS, with_other_elements
from support.fuzzing.wiring import frames, wired
from support.graph_builder import Graph, endless_loop
from support.op_draws import DRAWS, Dice, Fixed
from support.op_draws.graphs import add_draw

_RUNS_WITH_OTHER_FEEDS = 3


def _undrawn():
    """With the ops that passes replace, and without second names."""
    replaced = ["Batch", "BatchFunction", "Unbatch", "UnbatchGrad"]
    named = (op for op in sorted(lowerings().keys() - DRAWS.keys()) if not op.startswith("Experimental"))
    return [*filter(signature_of, named), *replaced]


def seeds():
    """A graph for each op. GRAPHKILN_FUZZ_GRAPHS may name a folder of more."""
    graphs = [endless_loop().proto, gpu_models.lstm(width=4)[0], frames(), *map(wired, _undrawn())]
    for op_type, draw in sorted(DRAWS.items()):
        *operands, attrs = draw(Dice(op_type, 0))
        g = Graph()

        def constant(operand, g=g):
            array = np.asarray(operand.array if isinstance(operand, Fixed) else operand)
            return g.const(array, array.dtype)

        add_draw(g, op_type, operands, attrs, constant)
        graphs.append(g.proto)
    folder = os.environ.get("GRAPHKILN_FUZZ_GRAPHS")
    more = [path.read_bytes() for path in sorted(Path(folder).rglob("model.pb"))] if folder else []
    return [
        data for data in [graph.SerializeToString(deterministic=True) for graph in graphs] + more if len(data) < 20_000
    ]


def import_and_run(data, rng=None):
    """The bytes also decide the target, which constants are fed instead, and how much of their shapes is known."""
    rng, feeds = rng or random.Random(zlib.crc32(data)), {}
    is_text = data.startswith(b"module")
    with contextlib.suppress(DecodeError):
        share = rng.choice([0, 0.5, 1])
        for node in message_class("GraphDef").FromString(b"" if is_text else data).node:
            if node.op == "Const" and "value" in node.attr and rng.random() < share:
                value = read_tensor(node.attr["value"].tensor)
                if isinstance(value, np.ndarray) and value.size < MOST_FED_ELEMENTS:
                    feeds[node.name] = value
            elif node.op == "Placeholder":
                feeds[node.name] = None
    blurred = rng.choice([lambda x: x.shape, lambda x: [None] * x.ndim, lambda x: [None] * x.ndim, lambda x: None])
    shapes = {name: blurred(value) for name, value in feeds.items() if value is not None}
    guards, target = rng.choice(["before", "after"]), rng.choice(["cpu", "cpu", "reference"])
    with mock.patch.dict(os.environ, {GUARD_SETTING: guards}), contextlib.chdir(encoded.folder().name):
        files = {"allow_read": ".", "allow_write": encoded.OUTPUT}
        model = gk.compile(data, None if is_text else list(feeds), shapes=shapes, target=target, threads=1, **files)
        for spec in model.inputs:
            if feeds.get(spec.name) is None:
                shape = [2 if extent is None else extent for extent in spec.shape or ()]
                if math.prod(filter(None, shape)) > MOST_FED_ELEMENTS or len(shape) > 32:
                    return
                feeds[spec.name] = np.full(shape, b"1" if spec.dtype == object else 1, spec.dtype)
        model.run(feeds, timeout=0.05)
        for _ in range(_RUNS_WITH_OTHER_FEEDS if feeds else 0):  # a run costs far less than a compilation
            name = rng.choice(list(feeds))
            with contextlib.suppress(gk.errors.InvalidArgumentError):
                model.run(feeds := feeds | {name: with_other_elements(feeds[name], rng)}, timeout=0.05)
