"""Copies four files of TensorFlow 2.6's op tests, leaving out the tests that start servers.

    tests_without_servers.py TENSORFLOW_SOURCE FOLDER

They cover lists, TensorArrays, tables and functional ops. Keep the copies outside the checkout.
"""

from __future__ import annotations

import ast
import re
import sys
from pathlib import Path

FILES = [f"{name}_ops_test.py" for name in ("list", "tensor_array", "lookup", "functional")]
SERVERS = re.compile("create_local_cluster|server_lib|_workers")


def without_servers(statements: list[ast.stmt]) -> list[ast.stmt]:
    for statement in statements:
        if isinstance(statement, ast.ClassDef):
            statement.body = without_servers(statement.body) or [ast.Pass()]
    return [statement for statement in statements if not SERVERS.search(ast.unparse(statement))]


if __name__ == "__main__":
    source, folder = map(Path, sys.argv[1:])
    folder.mkdir(parents=True, exist_ok=True)
    for name in FILES:
        tests = ast.parse((source / "tensorflow" / "python" / "kernel_tests" / name).read_bytes())
        (folder / name).write_text(ast.unparse(ast.Module(without_servers(tests.body), [])), "utf-8")
