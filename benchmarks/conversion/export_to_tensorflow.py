"""Checks that TensorFlow gets the recorded results from the GraphDefs that graphkiln exports. Needs TensorFlow.

    python benchmarks/conversion/export_to_tensorflow.py FOLDER ...

Every case under the folders that is a GraphDef goes to text and back, once as imported and once after the passes.
A case is a folder with `case.json`, its model, and `data.npz`, which holds `in_0`, ..., `out_0`, ...
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from graphkiln.tools.cli import main as graphkiln

PIPELINES = ("", "lift-control-flow,tf-standard-pipeline")


def exported(folder: Path, case: dict[str, Any], pipeline: str) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        text, constants, graph_def = (f"{scratch}/model.{suffix}" for suffix in ("mlir", "bin", "pb"))
        names = [f"--input-arrays={','.join(case['inputs'])}", f"--output-arrays={','.join(case['outputs'])}"]
        there = [str(folder / case["model"]), *names, "--prune", "-p", pipeline, "--constants-file", constants]
        for arguments in ([*there, "-o", text], [text, "-o", graph_def]):
            if graphkiln(["translate", *arguments], standalone_mode=False):
                raise ValueError("translate failed")
        return Path(graph_def).read_bytes()


def check(folder: Path, case: dict[str, Any], pipeline: str) -> None:
    data, v1 = np.load(folder / "data.npz"), tf.compat.v1
    config = v1.ConfigProto(allow_soft_placement=True)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default() as graph, v1.Session(config=config) as session:
        tf.import_graph_def(v1.GraphDef.FromString(exported(folder, case, pipeline)), name="")
        placeholders = [op.outputs[0] for op in graph.get_operations() if op.type == "Placeholder"]
        results = session.run(case["outputs"], {tensor: data[f"in_{i}"] for i, tensor in enumerate(placeholders)})
    for position, result in enumerate(results):
        expected = data[f"out_{position}"]
        if expected.dtype.kind in "fc":
            np.testing.assert_allclose(result, expected, rtol=case["rtol"], atol=case["atol"])
        else:
            np.testing.assert_array_equal(np.asarray(result, expected.dtype), expected)


def main(folders: list[Path]) -> int:
    passed = failed = 0
    for path in sorted(path for folder in folders for path in folder.rglob("case.json")):
        case = json.loads(path.read_text())
        if case.keys().isdisjoint(("signature", "init", "error")):
            for pipeline in PIPELINES:
                try:
                    check(path.parent, case, pipeline)
                    passed += 1
                except (AssertionError, ValueError, TypeError, tf.errors.OpError) as error:
                    print(f"FAIL {path.parent.name} [{pipeline}]: {' '.join(str(error).split())[:300]}", flush=True)
                    failed += 1
    print(f"{passed} passed, {failed} failed")
    return 1 if failed or not passed else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    sys.exit(main(**vars(parser.parse_args())))
