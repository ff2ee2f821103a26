"""Targets for Keras's files: their containers, changed blindly, and their configs, changed as trees."""

import functools
import json
from unittest import mock

import numpy as np

import graphkiln as gk
from graphkiln.frontend.keras.reading import read_keras
from support.keras_files import FOLDER, members_of, zipped

_ODD_VALUES = [None, True, False, 0, 1, -1, 2, 3, 10**9, 10**30, 0.5, "", "same", "int8", "string", [], {}, [0], [None]]


def container(data):
    with mock.patch("zipfile.ZipExtFile._update_crc"):  # so that what lies behind the checksums is reached
        read_keras(data)


def containers():
    return [(FOLDER / name).read_bytes() for name in ("keras2.h5", "keras3.keras", "keras3.weights.h5")]


def config(data):
    """The weights are those of Keras 2's file or Keras 3's, whichever the config looks like."""
    members = members_of("keras2.keras" if b"batch_input_shape" in data else "keras3.keras")
    model = gk.compile(zipped(members | {"config.json": data}), target="reference")
    shapes = [[1 if extent is None else extent for extent in spec.shape or ()] for spec in model.inputs]
    if all(np.prod(shape, dtype=object) < 10_000 for shape in shapes):
        model(*(np.full(shape, b"a" if x.dtype == object else 1, x.dtype) for shape, x in zip(shapes, model.inputs)))


def configs():
    return [members_of(name)["config.json"] for name in ("keras2.keras", "keras3.keras")]


def _places(item):
    for key, inner in item.items() if isinstance(item, dict) else enumerate(item) if isinstance(item, list) else ():
        if not str(key).endswith(("_initializer", "_regularizer", "_constraint", "build_config")):
            yield item, key
            yield from _places(inner)


@functools.cache
def _layers():
    return sorted(gk.keras.Layer._builtin.items())


def mutate_config(data, rng):
    tree = json.loads(data)
    for _ in range(rng.randint(1, 2)):
        places = list(_places(tree))
        (parent, key), (other, other_key) = rng.choice(places), rng.choice(places)
        match rng.randrange(5):
            case 0:
                del parent[key]
            case 1:
                parent[key] = json.loads(json.dumps(other[other_key]))
            case 2 | 3:
                parent[key] = rng.choice(_ODD_VALUES)
            case _:  # another class, with odd arguments
                entry = rng.choice([p for p, k in places if k == "class_name" and "name" in p] or [{}])
                entry["class_name"], kind = rng.choice(_layers())
                names = [
                    name
                    for name, default in getattr(kind, "_defaults", {}).items()
                    if isinstance(default, type) or rng.random() < 0.15
                ]
                entry["config"] = {name: rng.choice(_ODD_VALUES) for name in names} | {"name": entry.get("name")}
        tree = json.loads(json.dumps(tree))
    return json.dumps(tree).encode()
