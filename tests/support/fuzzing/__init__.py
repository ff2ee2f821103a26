"""The fuzz targets. Each takes bytes, and may raise only the errors of `gk.errors` that do not mean a bug of ours."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import graphkiln as gk
from support.fuzzing import graphs, keras, mutations, parsers

FINDINGS = Path(__file__).parents[2] / "fuzz_findings"
"""Has a folder for each target, with the inputs that once broke it."""

_SMALL_LIMITS = "allocation_bytes=512KiB,constant_bytes=4MiB,nodes=900"


class Target(NamedTuple):
    read: Callable
    seeds: Callable
    mutate: Callable | None = None
    """Takes an input and a `random.Random`. Without one, bytes are changed blindly."""

    def run(self, data):
        with mock.patch.dict(os.environ, GRAPHKILN_LIMITS=_SMALL_LIMITS, GRAPHKILN_CACHE_MIB="0"):
            try:
                self.read(data)
            except gk.errors.InternalError as error:
                if error.reason != "Integer division by zero":  # TensorFlow's TruncateDiv has this class
                    raise
            except gk.errors.OpError as error:
                if "out of memory" in error.message or "not fit in memory" in error.message:
                    raise  # a limit should have refused it first


TARGETS = {
    "ir_text": Target(parsers.ir_text, parsers.ir_texts),
    "tensor": Target(parsers.tensor, parsers.tensors),
    "checkpoint_index": Target(parsers.checkpoint_index, parsers.checkpoint_indexes),
    "tfrecord": Target(parsers.tfrecord, parsers.tfrecords),
    "artifact": Target(parsers.artifact, parsers.artifacts),
    "request_json": Target(parsers.request_json, parsers.request_jsons),
    "keras_file": Target(keras.container, keras.containers),
    "keras_config": Target(keras.config, keras.configs, keras.mutate_config),
    "graph": Target(graphs.import_and_run, graphs.seeds, mutations.mutate),
}
