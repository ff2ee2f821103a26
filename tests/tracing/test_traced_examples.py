import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_network_reaches_its_accuracy_and_every_loader_agrees(tmp_path, capsys):
    example = runpy.run_path(str(EXAMPLES / "train_and_export.py"))
    assert example["main"](str(tmp_path)) >= example["WANTED_ACCURACY"]
    differences = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines() if "difference" in line]
    assert differences and max(differences) < 1e-5


@pytest.mark.oracle
def test_the_saliency_map_is_tensorflows():
    tf = pytest.importorskip("tensorflow")
    example = runpy.run_path(str(EXAMPLES / "saliency.py"))
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString((EXAMPLES / "shapes.pb").read_bytes()), name="")
        x, y = map(graph.get_tensor_by_name, ("drawings:0", "probabilities:0"))
        best = tf.math.log(tf.math.top_k(y, 2).values)
        (slopes,) = session.run(tf.gradients(best[:, 0] - best[:, 1], x), {x: example["drawings"]})
    np.testing.assert_allclose(example["maps"], np.abs(slopes[..., 0]), atol=1e-4)
