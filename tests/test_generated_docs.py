"""The generated reference pages are current, and the tutorial's code does what it says."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/internals" / page).read_text("utf-8"), re.DOTALL)


def shell(command, folder):
    environment = os.environ | {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    options = {"cwd": folder, "env": environment, "capture_output": True, "text": True}
    return subprocess.run(["bash", "-eo", "pipefail", "-c", command], **options)


def test_the_reference_pages_are_current():
    result = subprocess.run(
        [sys.executable, ROOT / "scripts/generate_docs.py", "--check"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


def test_the_tutorial(tmp_path):
    (tmp_path / "my_passes.py").write_text("\n\n".join(blocks("writing-a-pass.md", "python")))
    (tmp_path / "use_my_passes.py").write_text(blocks("writing-a-pass.md", "python use_my_passes.py")[0])
    (tmp_path / "example.mlir").write_text(blocks("writing-a-pass.md", "mlir")[0])
    commands, outputs = blocks("writing-a-pass.md", "sh"), blocks("writing-a-pass.md", "text")
    assert commands
    for command, output in zip(commands, outputs, strict=True):
        result = shell(command, tmp_path)
        assert result.stdout + result.stderr == output


@pytest.mark.parametrize(
    ("source", "words"), [("x = (", "1:5: error: SyntaxError"), ("\n1 / 0", "2:1: error: ZeroDivision")]
)
def test_a_broken_file_of_passes(tmp_path, source, words):
    (tmp_path / "broken.py").write_text(source)
    result = shell("graphkiln opt --load broken.py --list-passes", tmp_path)
    assert (result.returncode, result.stderr[: len(words) + 10]) == (1, f"broken.py:{words}")


def test_the_examples_of_the_syntax_parse(tmp_path):
    (tmp_path / "examples.mlir").write_text("// -----\n".join(blocks("ir.md", "mlir")))
    result = shell("graphkiln opt examples.mlir --split-input-file", tmp_path)
    assert (result.stderr, result.stdout.count("func.func @main")) == ("", len(blocks("ir.md", "mlir")))
