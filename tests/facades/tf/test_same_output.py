"""TensorFlow's scripts print the same with only their imports changed, where TensorFlow cannot be imported."""

import importlib.util
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = [
    pytest.mark.oracle,
    pytest.mark.skipif(not importlib.util.find_spec("tf_keras"), reason="needs TensorFlow and both Kerases"),
]

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[2] / "examples"
SCRIPTS = sorted(file.stem for file in HERE.glob("scripts/*.py") if file.stem != "make_models")
"""Those of TensorFlow 1 come last, since they turn eager execution off for the process."""
NUMBER = re.compile(r"(?<![\w/:.])-?\d+\.\d*(?:e[-+]\d+)?")

RUNNER = """
import contextlib, runpy, sys, traceback
for name in sys.argv[2:]:
    with open(f"{name}.{sys.argv[1]}", "w") as printed, contextlib.redirect_stdout(printed):
        try:
            runpy.run_path(f"{name}.py", run_name="__main__")
        except Exception:
            traceback.print_exc(file=printed)
"""
WITHOUT_TENSORFLOW = "import sys; sys.modules.update(tensorflow=None, keras=None, tf_keras=None)"


def swapped(script):
    script = script.replace("import tf_keras as", "import tensorflow.keras as")
    return re.sub(r"(?m)^(import|from) tensorflow\b", r"\1 graphkiln.tf", script)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripts")
    for file in (*HERE.glob("scripts/*.py"), EXAMPLES / "shapes.pb", EXAMPLES / "drawings.npy"):
        shutil.copy(file, folder)
    subprocess.run([sys.executable, "-c", RUNNER, "theirs", "make_models", *SCRIPTS], cwd=folder, check=True)
    for script in (folder / f"{name}.py" for name in SCRIPTS):
        script.write_text(swapped(script.read_text()))
    subprocess.run([sys.executable, "-c", WITHOUT_TENSORFLOW + RUNNER, "ours", *SCRIPTS], cwd=folder, check=True)
    return folder


def words_and_floats(text):
    return "".join(NUMBER.sub("#", text).split()), np.array(NUMBER.findall(text), float)


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_prints_what_it_does_under_tensorflow(folder, name):
    theirs, ours = ((folder / f"{name}.{side}").read_text() for side in ("theirs", "ours"))
    assert "Traceback" not in theirs + ours, (folder / "make_models.theirs").read_text() + theirs + ours
    (wanted_words, wanted), (words, found) = map(words_and_floats, (theirs, ours))
    assert wanted.size
    assert words == wanted_words, f"{theirs}\n{ours}"
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)
