import runpy
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parent.parent / "examples"


def test_the_example_names_each_figure_as_tensorflow_does(capsys):
    variables = runpy.run_path(str(EXAMPLES / "classify_shapes.py"))
    np.testing.assert_allclose(variables["probabilities"], np.load(EXAMPLES / "probabilities.npy"), atol=1e-5)
    assert capsys.readouterr().out.splitlines()[16].split()[::2] == ["ring", "square", "cross", "triangle"]
