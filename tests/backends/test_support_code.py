"""The pool's code is made on another thread, which a first compilation must not depend on."""

import subprocess
import sys

import pytest

SCRIPT = """
import os, threading, graphkiln as gk
from graphkiln.backends.backend import BackendOptions, open_backend

def refuse(thread):
    raise RuntimeError("can't start new thread")

{mishap}
print(gk.function(lambda x: x + x)(gk.Variable([2.0])))
"""
MISHAPS = {
    "no threads": "threading.Thread.start = refuse",
    "fork": "open_backend(BackendOptions())\nif os.fork(): os._exit(os.waitstatus_to_exitcode(os.wait()[1]))",
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_a_model_compiles_without_that_thread(mishap):
    script = SCRIPT.format(mishap=MISHAPS[mishap])
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60) == "[4.]\n"
