"""The threads that a model starts, and those that use it."""

import pickle
import sys
import threading

import numpy as np
import pytest

import graphkiln as gk
from support import artifacts
from support.scripts import run_script

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@on_linux
def test_threads_are_as_many_as_asked_and_go_with_the_model_and_its_code():
    script = """
def threads():
    time.sleep(0.02)  # a joined thread may still be listed
    return len(os.listdir("/proc/self/task"))
def code():
    return sum(line.split()[1:6:4] == ["r-xp"] for line in open("/proc/self/maps"))
gk.compile(artifacts.dense())
gc.collect()
before = threads(), code()
for count in (1, 3):
    model = gk.compile(artifacts.dense(), threads=count)
    model(X)
    print(threads() - before[0], code() > before[1])
    del model
    gc.collect()
    print((threads(), code()) == before)
"""
    assert run_script(script) == ["0", "True", "True", "2", "True", "True"]


def test_models_may_be_dropped_while_others_run():
    model, x, done = gk.compile(artifacts.dense(), threads=3), np.ones((20000, 3), np.float32), threading.Event()
    content = pickle.dumps(model)

    def drop_models():
        for _ in range(20):
            pickle.loads(content)(x)
        done.set()

    threading.Thread(target=drop_models).start()
    while not done.wait(0):
        assert (model(x) == artifacts.WEIGHTS.sum(0)).all()


@pytest.mark.long
def test_more_threads_than_a_word_can_count():
    assert run_script("print(int(gk.compile(artifacts.dense(), threads=2**70)(X[:1])[0, 0]))") == ["15"]


@pytest.mark.long
def test_a_thread_that_outlives_the_main_one_can_compile(tmp_path):
    script = """
content = artifacts.dense().SerializeToString()
def work():
    threading.main_thread().join()
    for _ in range(2):
        print(int(gk.compile(content + padding)(X)[0, 0]))
padding = b"\\xfa\\x7f\\x80\\x80\\x80\\x05" + bytes(10 << 20)  # an unknown field, so that hashing wants threads
threading.Thread(target=work).start()
"""
    assert run_script(script, GRAPHKILN_CACHE_DIR=str(tmp_path / "cache"), GRAPHKILN_CACHE_MIB="100") == ["15", "15"]
