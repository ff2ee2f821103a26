"""A new file format is a reader and one entry in the registry."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.frontend import readers
from graphkiln.frontend.source import ModelFile, Reader
from support.graph_builder import Graph


@dataclass
class PolynomialFile(ModelFile):
    coefficients: list
    format = "polynomial"


def parse(source):
    if source.head.startswith(b"POLY "):
        return PolynomialFile(source.label, source.path, list(map(np.float32, source.text.split()[1:])))
    return None


def load(file, selection, permissions):
    g = Graph()
    x, y = g.placeholder("x", [None]), g.const(np.float32(0))
    for coefficient in file.coefficients:
        y = g.op("AddV2", g.op("Mul", y, x), g.const(coefficient))
    return replace(readers.load_model(g.proto, selection, permissions), format=file.format)


def test_a_registered_format_compiles_and_saves(tmp_path, monkeypatch):
    (path := tmp_path / "model").write_text("POLY 1 2 3")
    with pytest.raises(gk.errors.InvalidArgumentError):
        gk.compile(path)
    monkeypatch.setattr(readers, "READERS", [Reader(PolynomialFile, parse, load), *readers.READERS])
    model = gk.compile(path, shapes={"x": [2]})
    model.save(tmp_path / "model.kiln")
    assert model([0, 10]).tolist() == gk.load(tmp_path / "model.kiln")([0, 10]).tolist() == [3, 123]
