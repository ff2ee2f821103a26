# ruff: noqa: F821 - lit defines `config`
"""Configuration for LLVM's lit: `lit tests/lit`. tests/test_lit.py runs the same files under pytest."""

import os
import sysconfig
import tempfile

import lit.formats

config.name = "graphkiln"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".pbtxt"]
config.excludes = ["Inputs"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = lit_config.params.get("scratch") or tempfile.mkdtemp(prefix="graphkiln-lit-")
config.environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), config.environment["PATH"]])
config.environment.update({name: value for name, value in os.environ.items() if name.startswith("GRAPHKILN_")})
