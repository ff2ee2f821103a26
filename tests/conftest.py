import collections
import os

import pytest

# A test must compile what it says it compiles, and leave the user's cache alone. The cache's own tests turn it on.
os.environ["GRAPHKILN_CACHE_MIB"] = "0"


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the tests marked `long`")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """A plain `pytest` stays within a few minutes. Choosing tests with -k or -m, as .ci/run does, reaches the rest."""
    seen = collections.Counter()
    for item in items:
        if sampled := item.get_closest_marker("sampled"):
            if seen[item.function] % sampled.args[0]:
                item.add_marker("long")
            seen[item.function] += 1
    if not (config.option.long or config.option.keyword or config.option.markexpr):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]
