"""Runs the script of a test that needs a process to itself."""

import os
import subprocess
import sys
from pathlib import Path

PRELUDE = """
import gc, os, signal, sys, threading, time
import numpy as np
import graphkiln as gk
from support import artifacts
from support.graph_builder import Graph, endless_loop
X = np.ones((20000, 3), np.float32)
"""


def run_script(script, first="", **settings):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])} | settings
    return subprocess.check_output(
        [sys.executable, "-c", first + PRELUDE + script], env=environment, text=True, timeout=120
    ).split()
