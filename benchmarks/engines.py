"""The engines of race.py, and the process that it runs them in: engines.py SETTINGS_JSON

A worker answers each line of its input with one of JSON. `load ENTRANT FOLDER` loads a case, and `time ENTRANT` times
it. An entrant is an engine, or ENGINE:MODE.
"""

from __future__ import annotations

import argparse
import functools
import json
import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

AMP_MODES = ("auto", "int8", "int16", "weights", "bfloat16", "float16")
"""Those of `gk.Amp`. "weights" is int8 for the weights alone."""
QUANTISED_MODES = {"ort": ("dynamic", "static", "static7"), "openvino": ("int8",), "litert": ("dynamic", "int8")}
"""The peers' int8 modes. Each needs a converted model."""
GUARD_SHARE = 0.8
"""graphkiln is given this much of a race's tolerance, since the checked input is not one of its samples."""
SHUFFLED_SAMPLES = 8

Call: TypeAlias = Callable[[], Sequence[Any]]


class Settings(NamedTuple):
    precision: str
    """The race's. A loader finds its entrant's mode here."""
    tolerance: float
    seconds: float
    caches: bool
    """Whether peers should use their compile caches. graphkiln's is always on, and starts empty."""
    unknown: str


class Case:
    """A folder with a frozen graph, its inputs and TensorFlow's results."""

    def __init__(self, folder: Path) -> None:
        facts, data = json.loads((folder / "case.json").read_text()), np.load(folder / "data.npz")
        self.folder, self.model, self.task = folder, folder / facts["model"], facts.get("task")
        self.inputs, self.outputs = facts["inputs"], facts["outputs"]
        self.arrays = [data[f"in_{i}"] for i in range(len(self.inputs))]
        self.feeds = dict(zip(self.inputs, self.arrays))
        self._wanted = [data[f"out_{i}"] for i in range(len(self.outputs))]
        self._tolerances = {name: facts[name] for name in ("rtol", "atol")}

    def stacked_feeds(self, file: str) -> list[dict[str, Any]]:
        with np.load(self.folder / file) as data:
            stacks = [data[f"in_{i}"] for i in range(len(self.inputs))]
        return [dict(zip(self.inputs, arrays)) for arrays in zip(*stacks)]

    def samples(self) -> list[dict[str, Any]]:
        """What every engine calibrates on: real inputs if the case has some, or else shuffles of the checked one."""
        if (self.folder / "calibration.npz").exists():
            return self.stacked_feeds("calibration.npz")
        shuffle = np.random.default_rng(0).permutation
        return [
            {name: shuffle(x.ravel()).reshape(x.shape) for name, x in self.feeds.items()}
            for _ in range(SHUFFLED_SAMPLES)
        ]

    def accepts(self, results: Sequence[Any]) -> bool:
        """Whether they are TensorFlow's results, but for float32's rounding."""
        return all(
            np.shape(got) == want.shape and np.allclose(got, want, **self._tolerances)
            for got, want in zip(results, self._wanted, strict=True)
        )

    def deviation(self, results: Sequence[Any]) -> float:
        """The largest relative L2 error of an output. It is infinite for a wrong shape or a NaN."""

        def of(got: Any, want: Any) -> float:
            distance = np.linalg.norm(np.asarray(got, np.float64) - want) if np.shape(got) == want.shape else math.inf
            size = np.linalg.norm(want)
            return float(distance / size) if size and np.isfinite(distance) else math.inf if distance else 0.0

        return max(of(got, want) for got, want in zip(results, self._wanted, strict=True))


def engine_and_mode(entrant: str, precision: str) -> tuple[str, str]:
    engine, _, mode = entrant.partition(":")
    usual = precision if precision != "fast" else "auto" if engine.startswith("graphkiln") else "f32"
    return engine, mode or usual


def converted_path(folder: Path, format_: str, mode: str = "f32") -> Path:
    stat = (folder / "model.pb").stat()
    stem = f"race-{folder.name}-{stat.st_size}-{stat.st_mtime_ns}-{mode}".removesuffix("-f32")
    return Path(tempfile.gettempdir(), f"{stem}.{format_}")


def amp_of(mode: str, **guard: Any) -> Any:
    import graphkiln

    return graphkiln.Amp("int8", weights_only=True, **guard) if mode == "weights" else graphkiln.Amp(mode, **guard)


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
    if settings.precision in AMP_MODES:
        amp = amp_of(settings.precision, samples=case.samples(), tolerance=GUARD_SHARE * settings.tolerance)
    else:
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

    if settings.precision == "bf16":
        raise NotImplementedError("no automatic bf16")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(converted_path(case.folder, "onnx", settings.precision), options)
    feeds = case.feeds
    return lambda: session.run(case.outputs, feeds)


def import_openvino() -> Any:
    sys.modules["openvino_telemetry"] = None  # makes OpenVINO and NNCF use their silent stubs
    import openvino

    return openvino


def openvino_model(case: Case) -> Any:
    """The graph, cut to the case and given its shapes."""
    inputs = [(name, list(x.shape), x.dtype.type) for name, x in case.feeds.items()]
    return import_openvino().convert_model(case.model, input=inputs, output=case.outputs)


def load_openvino(case: Case, settings: Settings) -> Call:
    core = import_openvino().Core()
    is_int8 = settings.precision == "int8"
    config = {"INFERENCE_PRECISION_HINT": "f32" if is_int8 else settings.precision, "PERFORMANCE_HINT": "LATENCY"}
    config |= {"CACHE_DIR": os.environ["GRAPHKILN_CACHE_DIR"]} if settings.caches else {}

    def by_position(model: Any) -> tuple[Any, dict[Any, Any], list[Any]]:
        compiled = core.compile_model(model, "CPU", config)
        return compiled, dict(zip(compiled.inputs, case.arrays)), compiled.outputs

    if is_int8:
        compiled, feeds, ports = by_position(converted_path(case.folder, "xml", "int8"))
    else:
        try:
            compiled, feeds = core.compile_model(case.model, "CPU", config), case.feeds
            ports = [compiled.output(name) for name in case.outputs]
            compiled(feeds)
        except RuntimeError:  # it may manage once the graph is cut to the case
            compiled, feeds, ports = by_position(openvino_model(case))
    request = compiled.create_infer_request()

    def call() -> list[Any]:
        results = request.infer(feeds, share_inputs=True)
        return [results[port] for port in ports]

    return call


def load_litert(case: Case, settings: Settings) -> Call:
    from ai_edge_litert.interpreter import Interpreter

    if settings.precision == "bf16":
        raise NotImplementedError("no automatic bf16")
    path, threads = converted_path(case.folder, "tflite", settings.precision), len(os.sched_getaffinity(0))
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


def _load(entrant: str, case: Case, settings: Settings) -> tuple[Call, dict[str, Any]]:
    engine, mode = engine_and_mode(entrant, settings.precision)
    started = time.perf_counter()
    call = LOADERS[engine](case, settings._replace(precision=mode))
    results = call()
    row = {"first_s": time.perf_counter() - started}
    if settings.precision == "f32":
        return call, row | {"right": case.accepts(results)}
    deviation = case.deviation(results)
    return call, row | {"right": deviation <= settings.tolerance, "deviation": deviation}


def seconds_a_call(call: Call, seconds: float) -> float:
    times, until = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < until:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def _peak_mib() -> int:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) // 1024


def serve(settings: Settings) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # the engines' own chatter must not reach the replies
    calls: dict[str, Call] = {}
    for line in sys.stdin:
        verb, entrant, *folder = line.rstrip("\n").split(" ", 2)
        try:
            if verb == "load":
                calls[entrant], reply = _load(entrant, Case(Path(*folder)), settings)
            else:
                reply = {"s": seconds_a_call(calls[entrant], settings.seconds), "peak_mib": _peak_mib()}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("settings", type=json.loads)
    serve(Settings(*parser.parse_args().settings))
