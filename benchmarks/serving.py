"""Throughput and latency of `graphkiln serve` over gRPC and REST, with and without batching.

32 clients each send one row at a time through four 2048 x 2048 layers, which is bound by reading the weights.
Batches leave as soon as they can, which is the default, or wait up to 10 ms for 32 rows. The clients run on
the same machine, and take their share of its cores.
"""

import argparse
import asyncio
import contextlib
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import aiohttp
import grpc
import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from graphkiln._serving.protocol.messages import serving_class
from support.graph_builder import Graph
from support.serving import DIRECT, HOST, PREDICTION, Server, outputs_of, predict_request, write_version

WIDTH, LAYERS, CLIENTS, ROUNDS, SECONDS = 2048, 4, 32, 3, 3.0
WAITING = "max_batch_size { value: 32 } batch_timeout_micros { value: 10000 }"

Send = Callable[[], Awaitable[bytes]]


def network() -> tuple[Graph, np.ndarray, np.ndarray]:
    """The graph, a request, and NumPy's answer."""
    random, g = np.random.default_rng(0), Graph()
    y, x = g.placeholder("x", [None, WIDTH]), random.normal(size=(1, WIDTH)).astype(np.float32)
    expected = x
    for layer in range(LAYERS):
        weights = random.normal(0, (2 / WIDTH) ** 0.5, (WIDTH, WIDTH)).astype(np.float32)
        y = g.op("Relu", g.op("MatMul", y, g.const(weights)), name="y" if layer == LAYERS - 1 else None)
        expected = np.maximum(expected @ weights, 0)
    return g, x, expected


async def load(send: Send) -> tuple[float, list[float]]:
    """Requests a second, and each one's latency."""
    latencies: list[float] = []
    started = time.perf_counter()

    async def client() -> None:
        while (before := time.perf_counter()) < started + SECONDS:
            await send()
            latencies.append(time.perf_counter() - before)

    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return len(latencies) / (time.perf_counter() - started), latencies


async def over_grpc(server: Server, x: np.ndarray, expected: np.ndarray) -> tuple[float, list[float]]:
    request = predict_request("default", {"x": x}).SerializeToString()
    async with grpc.aio.insecure_channel(server.address, DIRECT) as channel:
        predict = channel.unary_unary(PREDICTION + "Predict")
        answer = outputs_of(serving_class("PredictResponse").FromString(await predict(request)))
        np.testing.assert_allclose(answer["y:0"], expected, atol=1e-3)
        return await load(lambda: predict(request))


async def over_rest(server: Server, x: np.ndarray, expected: np.ndarray) -> tuple[float, list[float]]:
    url, body = f"http://{HOST}:{server.rest_port}/v1/models/default:predict", json.dumps({"instances": x.tolist()})
    async with aiohttp.ClientSession(raise_for_status=True) as session:

        async def send() -> bytes:
            async with session.post(url, data=body) as response:
                return await response.read()

        np.testing.assert_allclose(json.loads(await send())["predictions"], expected, atol=1e-3)
        return await load(send)


def main() -> None:
    graph, x, expected = network()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        write_version(Path(folder), 1, graph)
        (parameters := Path(folder, "batching")).write_text(WAITING)
        modes = {
            "unbatched": [],
            "batched": ["--enable_batching"],
            "waiting": ["--enable_batching", f"--batching_parameters_file={parameters}"],
        }
        servers = {mode: stack.enter_context(Server(folder, *flags)) for mode, flags in modes.items()}
        print(f"{'':16} {'requests/s':>10} {'p50 ms':>8} {'p99 ms':>8}   gain by round")
        for protocol, measure in (("gRPC", over_grpc), ("REST", over_rest)):
            # The modes take turns, so that a noisy machine slows both.
            rounds = [{m: asyncio.run(measure(s, x, expected)) for m, s in servers.items()} for _ in range(ROUNDS)]
            for mode in modes:
                rate = statistics.median(each[mode][0] for each in rounds)
                p50, p99 = np.percentile([t for each in rounds for t in each[mode][1]], [50, 99]) * 1e3
                gains = (f"{each[mode][0] / each['unbatched'][0]:.1f}x" for each in rounds)
                print(f"{protocol} {mode:11} {rate:10,.0f} {p50:8.1f} {p99:8.1f}  ", *gains)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    main()
