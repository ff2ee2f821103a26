"""A forked child inherits no lock that another thread held."""

import pytest

from support.scripts import run_script


def test_a_child_forked_while_another_thread_compiles_can_compile():
    script = """
compiling = threading.Event()
def progress(stage):
    if stage == "fusing":
        compiling.set()
        time.sleep(0.2)
threading.Thread(target=gk.compile, args=[artifacts.dense()], kwargs={"progress": progress}).start()
compiling.wait()
if not (child := os.fork()):
    signal.alarm(60)
    os._exit(int(gk.compile(artifacts.dense())(X)[0, 0]))
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert run_script(script, PYTHONWARNINGS="ignore") == ["15"]


@pytest.mark.long
def test_a_child_forked_while_another_thread_looks_up_a_table_can_use_it():
    script = """
from graphkiln.ir.types import I64
g = Graph()
table = g.op("MutableHashTableV2", key_dtype=I64, value_dtype=I64, shared_name="table")
keys = g.placeholder("keys", [None], np.int64)
insert = g.op("LookupTableInsertV2", table, keys, keys)
g.op("LookupTableFindV2", table, keys, g.const(-1, np.int64), after=[insert], name="y")
model = gk.compile(g.proto, outputs=["y"])
def look_up():
    while True:
        model(np.arange(200_000))
threading.Thread(target=look_up, daemon=True).start()
for _ in range(12):
    time.sleep(0.013)
    if not (child := os.fork()):
        signal.alarm(5)
        os._exit(int(model([7])[0]))
    print(status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    if status != 7:
        break
"""
    assert run_script(script, PYTHONWARNINGS="ignore") == ["7"] * 12
