"""The nodes that `auto-mixed-precision` converts and the casts that it adds, against Grappler's."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.oracle


@pytest.fixture(scope="module", params=["float16", "bfloat16"])
def outcomes(request):
    """From a process of its own, since each type needs TensorFlow to be imported with another setting."""
    pytest.importorskip("tensorflow")
    command = [sys.executable, "-m", "support.amp_oracle", request.param]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    return json.loads(result.stdout)


@pytest.mark.parametrize(("family", "count"), [("random", 200), ("control flow", 7), ("listed op", 170), ("defect", 2)])
def test_the_same_nodes_and_casts(outcomes, family, count):
    chosen = [item for item in outcomes if item["family"] == family]
    assert [item for item in chosen if item["difference"]] == []
    assert sum(item["converted"] > 0 for item in chosen) >= count
