"""What check_platforms.sh runs on each platform: platform_checks.py CASES [--serve]. Every call has two threads."""

import faulthandler
import functools
import json
import os
import random
import runpy
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import numpy as np

import graphkiln as gk
from graphkiln.runtime.processor import host_target

EXAMPLES = Path(__file__).parent.parent / "examples"
MODEL, DRAWINGS, WANTED = (
    EXAMPLES / "shapes.pb",
    *(np.load(EXAMPLES / f"{n}.npy") for n in ("drawings", "probabilities")),
)


def saving_and_loading() -> None:
    with tempfile.TemporaryDirectory() as folder:
        gk.compile(MODEL).save(file := Path(folder, "shapes.kiln"))
        model = gk.load(file, threads=2)
        model.save(file)  # over a file that is in use
        np.testing.assert_allclose(model(np.tile(DRAWINGS, (16, 1, 1, 1))), np.tile(WANTED, (16, 1)), atol=1e-5)


def narrow_products_and_wide_integers() -> None:
    """For these LLVM would choose SVE, and we choose the dot products."""
    x, weights = np.random.default_rng(0).integers(-8, 8, (2, 64, 64))

    def body(x):
        wide = gk.ops.cast(x, "int64")
        return gk.ops.matmul(x, weights.astype(np.float32)), gk.ops.argmax(wide * wide // 3, 1)

    product, places = gk.function(body, amp="bfloat16" if host_target(None).has_bf16 else None)(x.astype(np.float32))
    np.testing.assert_allclose(product, x @ weights, rtol=2**-8)
    np.testing.assert_array_equal(places, (x * x // 3).argmax(1))
    quantized = gk.compile(MODEL, amp=gk.Amp("int8", samples=[{"drawings": DRAWINGS}]))
    np.testing.assert_allclose(quantized(DRAWINGS), WANTED, atol=0.05)


def serving() -> None:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [sys.executable, "-c", "from graphkiln.tools.cli import main; main()", "serve", MODEL, "--port=0"]
    command += ["--host=127.0.0.1", f"--rest_api_port={port}", "--model_name=shapes"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            said = []
            while not said or "ready" not in said[-1]:
                said.append(server.stderr.readline())
                assert said[-1], "".join(said)
            body = json.dumps({"instances": DRAWINGS.tolist()}).encode()
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with opener.open(f"http://127.0.0.1:{port}/v1/models/shapes:predict", body, timeout=60) as reply:
                np.testing.assert_allclose(json.load(reply)["predictions"], WANTED, atol=1e-5)
        finally:
            server.terminate()


def shared_cases() -> None:
    shared = Path(os.environ["SHARED"])
    failure = runpy.run_path(os.fspath(shared / "yardstick" / "check.py"))["failure"]
    folders = sorted((file.parent for file in shared.glob("cases/*/*/case.json")), key=lambda folder: folder.name)
    found = {case.name: failure(case, "cpu", None) for case in random.Random(0).sample(folders, int(sys.argv[1]))}
    assert not any(found.values()), {name: why for name, why in found.items() if why}
    print(f"{len(found)} cases passed")


if __name__ == "__main__":
    faulthandler.enable()
    gk.compile = functools.partial(gk.compile, threads=2)
    print(f"{host_target(None)}, on {sys.platform}")
    checks = [saving_and_loading, narrow_products_and_wide_integers, *[serving] * ("--serve" in sys.argv)]
    for check in checks + [shared_cases] * Path(os.environ.get("SHARED", ""), "cases").is_dir():
        started = time.monotonic()
        check()
        print(f"{check.__name__}: passed in {time.monotonic() - started:.0f} s", flush=True)
