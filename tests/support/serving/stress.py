"""Many clients send tagged requests to a server while its versions are swapped, and check every answer."""

import asyncio
import collections
import json
import random

import aiohttp
import grpc
import numpy as np

from graphkiln._serving.protocol.messages import CODE_NAMES, serving_class
from support.graph_builder import Graph
from support.serving import DIRECT, HOST, PREDICTION, outputs_of, predict_request, write_version

NAME = "tagged"
_CODES_BY_STATUS = {400: CODE_NAMES[3]}


def tagged_model(version, table_rows=1000):
    """`y` is `x + version` and `z` is `table[ids]`, where the table holds three times each row's number."""
    g = Graph()
    x, ids = g.placeholder("x", [None, None], np.int64), g.placeholder("ids", [None], np.int64)
    g.op("AddV2", x, g.const(version, np.int64), name="y")
    g.op("GatherV2", g.const(np.arange(table_rows) * 3, np.int64), ids, g.const(0, np.int32), name="z")
    return g


class Stress:
    """One request in 20 has a bad index, one in 20 a bad shape, and one in 40 next to no time. A quarter are REST."""

    def __init__(self, server, base_path, requests, swaps, table_rows=1000):
        self.server, self.base_path, self.table_rows = server, base_path, table_rows
        self.requests, self.swaps, self.sent = requests, swaps, 0
        self.outcomes, self.versions_seen, self.memory = collections.Counter(), set(), []

    def run(self, clients):
        asyncio.run(self._run(clients))
        return self

    async def _run(self, clients):
        async with grpc.aio.insecure_channel(self.server.address, DIRECT) as channel, aiohttp.ClientSession() as web:
            self._predict, self._web = channel.unary_unary(PREDICTION + "Predict"), web
            self._swapper = asyncio.create_task(self._swap())
            await asyncio.gather(self._swapper, *map(self._client, range(clients)))

    async def _swap(self):
        for version in range(2, self.swaps + 2):
            while self.sent < self.requests * (version - 1) / (self.swaps + 1):
                await asyncio.sleep(0.01)
            self.memory.append(await asyncio.to_thread(self.server.metric, "process_resident_memory_bytes"))
            await asyncio.to_thread(write_version, self.base_path, version, tagged_model(version, self.table_rows))
            async with asyncio.timeout(120):
                while version not in self.versions_seen:
                    await asyncio.sleep(0.01)

    async def _client(self, seed):
        dice, newest = random.Random(seed), 1
        while self.sent < self.requests or not self._swapper.done():
            self.sent += 1
            tag, luck, rows = self.sent, dice.random(), dice.choice([1, 1, 1, 2, 3, 8, 70])
            x = tag * 1000 + np.arange(rows * (width := dice.choice([1, 2, 5]))).reshape(rows, width)
            ids = (tag + np.arange(rows)) % self.table_rows
            expected, timeout = None, 120
            if luck < 0.05:
                ids[-1] = bad = self.table_rows + tag
                expected = f"indices[{rows - 1}] = {bad} is not in"
            elif luck < 0.1:
                x, expected = x.reshape(rows, 1, width), f"got rank 3 with shape [{rows},1,{width}]"
            elif luck < 0.125:
                timeout = dice.choice([0, 1e-4, 1e-3])
            send = self._by_rest if seed % 4 == 0 and timeout > 1 else self._by_grpc
            code, answer = await send({"x": x, "ids": ids}, timeout)
            if expected is not None:
                assert code == "INVALID_ARGUMENT" and expected in answer, (tag, code, answer)
            elif code != "DEADLINE_EXCEEDED" or timeout > 1:
                assert code == "OK", (tag, code, answer)
                version = int(answer["y:0"][0][0] - x[0, 0])
                assert np.array_equal(answer["y:0"], x + version) and np.array_equal(answer["z:0"], ids * 3), tag
                assert newest <= version <= self.swaps + 1, (tag, newest, version)
                self.versions_seen.add(newest := version)
            self.outcomes[code] += 1

    async def _by_grpc(self, feeds, timeout):
        try:
            reply = await self._predict(predict_request(NAME, feeds).SerializeToString(), timeout=timeout)
        except grpc.RpcError as error:
            return error.code().name, error.details()
        return "OK", outputs_of(serving_class("PredictResponse").FromString(reply))

    async def _by_rest(self, feeds, timeout):
        url = f"http://{HOST}:{self.server.rest_port}/v1/models/{NAME}:predict"
        async with self._web.post(url, json={"inputs": {key: x.tolist() for key, x in feeds.items()}}) as response:
            reply = json.loads(await response.read())
        if response.status == 200:
            return "OK", reply["outputs"]
        return _CODES_BY_STATUS.get(response.status, str(response.status)), reply["error"]
