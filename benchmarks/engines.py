"""The engines of race.py, and the process that it runs them in: engines.py SETTINGS_JSON

A worker answers each line of its input with one of JSON. `load ENGINE FOLDER` loads a case, and `time ENGINE` times it.
"""

from __future__ import annotations

import argparse
import functools
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

BF16_TOLERANCE = 0.05
"""The relative L2 error allowed against TensorFlow's float32 result."""

Call: TypeAlias = Callable[[], Sequence[Any]]


class Settings(NamedTuple):
    precision: str
    seconds: float
    caches: bool
    """Whether peers should use their compile caches. graphkiln's is always on, and starts empty."""
    unknown: str


class Case:
    """A folder with a frozen graph, its inputs and TensorFlow's results."""

    def __init__(self, folder: Path) -> None:
        facts, data = json.loads((folder / "case.json").read_text()), np.load(folder / "data.npz")
        self.folder, self.model = folder, folder / facts["model"]
        self.inputs, self.outputs = facts["inputs"], facts["outputs"]
        self.arrays = [data[f"in_{i}"] for i in range(len(self.inputs))]
        self.feeds = dict(zip(self.inputs, self.arrays))
        self._wanted = [data[f"out_{i}"] for i in range(len(self.outputs))]
        self._tolerances = {name: facts[name] for name in ("rtol", "atol")}

    def accepts(self, results: Sequence[Any], precision: str) -> bool:
        def is_right(got: Any, want: Any) -> bool:
            if np.shape(got) != want.shape:
                return False
            if precision == "f32":
                return bool(np.allclose(got, want, **self._tolerances))
            return bool(np.linalg.norm(np.float64(got) - want) <= BF16_TOLERANCE * np.linalg.norm(want))

        return all(is_right(got, want) for got, want in zip(results, self._wanted, strict=True))


def converted_path(folder: Path, format_: str) -> Path:
    stat = (folder / "model.pb").stat()
    return Path(tempfile.gettempdir(), f"race-{folder.name}-{stat.st_size}-{stat.st_mtime_ns}.{format_}")


def _blurred(array: Any, unknown: str, batch: int) -> list[int | None]:
    """The shape without its batch, or without everything but the features of a float tensor."""
    features = array.ndim > 1 and array.dtype.kind == "f"
    count = {"none": 0, "batch": array.shape[:1] == (batch,), "all": array.ndim - features}[unknown]
    return [None if axis < count else extent for axis, extent in enumerate(array.shape)]


def load_graphkiln(case: Case, settings: Settings, dimensions: str = "as saved") -> Call:
    import graphkiln

    unknown = settings.unknown if dimensions == "unknown" else "none"
    shapes = None
    if dimensions != "as saved":
        shapes = {name: _blurred(x, unknown, len(case.arrays[0])) for name, x in case.feeds.items()}
    amp = None if settings.precision == "f32" else "bfloat16"
    model = graphkiln.compile(case.model, inputs=case.inputs, outputs=case.outputs, shapes=shapes, amp=amp)
    feeds = case.feeds
    return lambda: model.run(feeds)


def load_tf(case: Case, settings: Settings) -> Call:
    import tensorflow as tf

    config = tf.compat.v1.ConfigProto()
    if settings.precision == "bf16":
        rewrites = config.graph_options.rewrite_options
        rewrites.auto_mixed_precision_onednn_bfloat16 = rewrites.ON
    with tf.Graph().as_default():
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(case.model.read_bytes()), name="")
        call = tf.compat.v1.Session(config=config).make_callable(case.outputs, case.inputs)
    return lambda: call(*case.arrays)


def load_xla(case: Case, settings: Settings) -> Call:
    import tensorflow as tf

    if settings.precision != "f32":
        raise NotImplementedError("no automatic bf16")
    graph_def = tf.compat.v1.GraphDef.FromString(case.model.read_bytes())

    @tf.function(jit_compile=True, autograph=False)
    def call(*xs: Any) -> Any:
        return tf.import_graph_def(graph_def, dict(zip(case.inputs, xs)), case.outputs, name="")

    return lambda: [t.numpy() for t in call(*case.arrays)]


def load_ort(case: Case, settings: Settings) -> Call:
    import onnxruntime

    if settings.precision != "f32":
        raise NotImplementedError("no automatic bf16")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(converted_path(case.folder, "onnx"), options)
    feeds = case.feeds
    return lambda: session.run(case.outputs, feeds)


def load_openvino(case: Case, settings: Settings) -> Call:
    sys.modules["openvino_telemetry"] = None  # makes OpenVINO use its silent stub
    import openvino

    config = {"INFERENCE_PRECISION_HINT": settings.precision, "PERFORMANCE_HINT": "LATENCY"}
    config |= {"CACHE_DIR": os.environ["GRAPHKILN_CACHE_DIR"]} if settings.caches else {}
    feeds = case.feeds
    try:
        compiled = openvino.Core().compile_model(case.model, "CPU", config)
        ports = [compiled.output(name) for name in case.outputs]
        compiled(feeds)
    except RuntimeError:  # it may manage once the graph is cut to the case and given its shapes
        inputs = [(name, list(a.shape), a.dtype.type) for name, a in feeds.items()]
        model = openvino.convert_model(case.model, input=inputs, output=case.outputs)
        compiled = openvino.Core().compile_model(model, "CPU", config)
        feeds, ports = dict(zip(compiled.inputs, case.arrays)), compiled.outputs
    request = compiled.create_infer_request()

    def call() -> list[Any]:
        results = request.infer(feeds, share_inputs=True)
        return [results[port] for port in ports]

    return call


def load_litert(case: Case, settings: Settings) -> Call:
    from ai_edge_litert.interpreter import Interpreter

    if settings.precision != "f32":
        raise NotImplementedError("no automatic bf16")
    path, threads = converted_path(case.folder, "tflite"), len(os.sched_getaffinity(0))
    interpreter = Interpreter(model_path=str(path), num_threads=threads)  # it uses XNNPACK by default
    interpreter.allocate_tensors()
    feeds = [(port["index"], x) for port, x in zip(interpreter.get_input_details(), case.arrays, strict=True)]
    fetches = [port["index"] for port in interpreter.get_output_details()]

    def call() -> list[Any]:
        for feed in feeds:
            interpreter.set_tensor(*feed)
        interpreter.invoke()
        return list(map(interpreter.get_tensor, fetches))

    return call


LOADERS: dict[str, Callable[[Case, Settings], Call]] = {
    "graphkiln": load_graphkiln,
    "graphkiln-static": functools.partial(load_graphkiln, dimensions="static"),
    "graphkiln-unknown": functools.partial(load_graphkiln, dimensions="unknown"),
    "tf": load_tf,
    "xla": load_xla,
    "ort": load_ort,
    "openvino": load_openvino,
    "litert": load_litert,
}


def _load(engine: str, case: Case, settings: Settings) -> tuple[Call, dict[str, Any]]:
    started = time.perf_counter()
    call = LOADERS[engine](case, settings)
    results = call()
    return call, {"first_s": time.perf_counter() - started, "right": case.accepts(results, settings.precision)}


def _time(call: Call, seconds: float) -> dict[str, Any]:
    times, until = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < until:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) // 1024
    return {"s": statistics.median(times), "peak_mib": peak}


def serve(settings: Settings) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # the engines' own chatter must not reach the replies
    calls: dict[str, Call] = {}
    for line in sys.stdin:
        verb, engine, *folder = line.rstrip("\n").split(" ", 2)
        try:
            if verb == "load":
                calls[engine], reply = _load(engine, Case(Path(*folder)), settings)
            else:
                reply = _time(calls[engine], settings.seconds)
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("settings", type=json.loads)
    serve(Settings(*parser.parse_args().settings))
