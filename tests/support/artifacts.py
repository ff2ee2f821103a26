"""A model with a little of everything that a .kiln file holds."""

import numpy as np

import graphkiln as gk
from graphkiln.ir.types import I64, STRING
from support.graph_builder import Graph

WEIGHTS = np.arange(3 * 40, dtype=np.float32).reshape(3, 40) / 8


def dense():
    g = Graph()
    g.op("Relu", g.op("MatMul", g.placeholder("x", [None, 3]), g.const(WEIGHTS)), name="y")
    return g.proto


def with_state():
    """It reads `words.txt` from the current folder. Each call adds its words' rows to `total`."""
    g = Graph()
    table = g.op("HashTableV2", shared_name="words", key_dtype=STRING, value_dtype=I64)
    path = g.const(b"words.txt", object)
    g.op("InitializeTableFromTextFileV2", table, path, key_index=-2, value_index=-1, name="fill")
    rows = g.op("LookupTableFindV2", table, g.placeholder("words", [None], STRING), g.const(0, np.int64))
    zero, total = g.const(0, np.int32), g.resource_variable("total", np.zeros(40))
    added = g.op("AssignAddVariableOp", total, g.op("Sum", g.op("GatherV2", g.const(WEIGHTS), rows, zero), zero))
    g.read(total, name="y", after=[added])
    with open("words.txt", "w") as file:
        file.write("zero\none\ntwo\n")
    return gk.compile(g.proto, ["words"], ["y"], init=["fill", "total/init"], allow_read=".")
