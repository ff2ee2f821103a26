"""Models from TensorFlow 1 whose weights or tables no restore op and no init op would load."""

import shutil
import warnings

import numpy as np
import pytest
from click.testing import CliRunner

import graphkiln as gk
from graphkiln import errors
from graphkiln.tools.cli import main

pytestmark = pytest.mark.oracle

WORDS = [b"b", b"?", b"c"]


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


def build(v1, *, resource=False, parts=1):
    """Its `y` takes a table, a local variable and random weights."""
    words = v1.placeholder(v1.string, [None], "words")
    table = v1.lookup.StaticHashTable(v1.lookup.KeyValueTensorInitializer([b"a", b"b", b"c"], [1, 2, 3]), 0)
    partitioner = v1.fixed_size_partitioner(parts) if parts > 1 else None
    vectors = v1.get_variable("vectors", [4, 2], use_resource=resource, partitioner=partitioner)
    offset = v1.get_variable("offset", initializer=7.0, collections=["local_variables"], use_resource=resource)
    return words, v1.add(v1.gather(vectors, table.lookup(words)), offset, name="y")


def started(v1):
    session = v1.Session()
    session.run([v1.global_variables_initializer(), v1.local_variables_initializer(), v1.tables_initializer()])
    return session


def hub_module(tf, folder, **options):
    """Written as Hub does it: graphs with no saver and no init op, and a checkpoint. Gives `y` for `WORDS`."""
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    v1 = tf.compat.v1
    with tf.Graph().as_default():
        words, y = build(v1, **options)
        meta = v1.train.export_meta_graph()
        for name in ("default", "other"):
            meta.signature_def[name].CopyFrom(v1.saved_model.predict_signature_def({"words": words}, {"y": y}))
        model = SavedModel(meta_graphs=[meta, meta])
        model.meta_graphs[0].meta_info_def.tags.append("train")
        with started(v1) as session:
            prefix = str(folder / "variables" / "variables")
            v1.train.Saver().save(session, prefix, write_meta_graph=False, write_state=False)
            (folder / "saved_model.pb").write_bytes(model.SerializeToString())
            return session.run(y, {words: WORDS})


def checkpointed(tf, folder, **options):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 4], "x")
        y = tf.matmul(x, v1.get_variable("w", [4, 2], use_resource=False, partitioner=v1.fixed_size_partitioner(2)))
        y = tf.identity(y, "y")
        with started(v1) as session:
            prefix = v1.train.Saver(**options).save(session, str(folder / "model.ckpt"), global_step=3)
            (folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
            return prefix, session.run(y, {x: np.eye(4)})


def compiled(source, **options):
    return gk.compile(source, target="reference", **options)


def inspected(*arguments):
    result = CliRunner().invoke(main, ["inspect", *map(str, arguments)])
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize("parts", [1, 3])
def test_a_hub_module_is_restored_and_initialised(tf, tmp_path, resource, parts):
    expected = hub_module(tf, tmp_path, resource=resource, parts=parts)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        np.testing.assert_array_equal(compiled(tmp_path)(WORDS), expected)
    np.testing.assert_array_equal(
        compiled(tmp_path, tags=["train"], init=["key_value_init/LookupTableImportV2"])(WORDS), expected
    )
    with gk.Session(tmp_path, target="reference") as session:
        np.testing.assert_array_equal(session.run("y:0", {"words:0": WORDS}), expected)
    report = inspected(tmp_path)
    assert "graphkiln run" in report
    assert "--init" not in report


def test_verify_loads_a_hub_module_on_both_sides(tf, tmp_path):
    hub_module(tf, tmp_path)
    result = CliRunner().invoke(main, ["verify", str(tmp_path), "--input", 'words=["b"]'])
    assert result.exit_code == 0, result.output
    assert "against tensorflow" in result.output


def test_a_hub_module_without_its_checkpoint(tf, tmp_path):
    hub_module(tf, tmp_path)
    with pytest.raises(errors.InvalidArgumentError, match="give the model's path"):
        compiled((tmp_path / "saved_model.pb").read_bytes())
    shutil.rmtree(tmp_path / "variables")
    with pytest.raises(errors.NotFoundError, match=r"variables\.index is missing"):
        compiled(tmp_path)
    with pytest.warns(UserWarning, match="random values"):
        session = gk.Session(tmp_path, init=["vectors/Assign"], target="reference")
    assert session.run("y:0", {"words:0": WORDS}).shape == (3, 2)


def test_random_weights_are_warned_of(tf, tmp_path):
    expected = hub_module(tf, tmp_path)
    with pytest.warns(UserWarning, match="init fills the variable vectors with random values"):
        assert not np.array_equal(compiled(tmp_path, init=["vectors/Assign"])(WORDS), expected)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        np.testing.assert_array_equal(compiled(tmp_path, init=["offset/Assign"])(WORDS), expected)


def test_only_the_tables_in_use_are_filled(tf, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default():
        words, y = build(v1)
        with started(v1) as session:
            v1.lookup.StaticHashTable(v1.lookup.TextFileInitializer("/gone/words", tf.string, 0, tf.int64, -1), 0)
            v1.saved_model.simple_save(session, str(tmp_path / "model"), {"words": words}, {"y": y})
            np.testing.assert_array_equal(compiled(tmp_path / "model")(WORDS), session.run(y, {words: WORDS}))


@pytest.mark.parametrize("sharded", [False, True])
def test_a_checkpoint_of_the_first_format(tf, tmp_path, sharded):
    folder = tmp_path / "run [1]"
    (tmp_path / "run").mkdir()
    _, expected = checkpointed(tf, tmp_path / "run", write_version=1, sharded=sharded)
    (tmp_path / "run").rename(folder)
    np.testing.assert_array_equal(compiled(folder / "model.ckpt-3.meta", outputs=["y"])(np.eye(4)), expected)
    renamed = (folder / "model.ckpt-3.meta").rename(folder / "graph.meta")
    np.testing.assert_array_equal(compiled(renamed, outputs=["y"])(np.eye(4)), expected)
    for part in folder.glob("model.ckpt-3*"):
        part.write_bytes(part.read_bytes()[:-9])
    with pytest.raises(errors.DataLossError, match=r"model\.ckpt-3.* is not a checkpoint, or is damaged"):
        compiled(renamed, outputs=["y"])


@pytest.mark.parametrize("op_type", ["Restore", "RestoreSlice"])
def test_the_restore_ops_of_the_first_savers(tf, tmp_path, op_type):
    v1 = tf.compat.v1
    with tf.Graph().as_default():
        w = v1.Variable([1.0, 2.0], name="w", use_resource=False)
        tf.multiply(v1.placeholder(tf.float32, [], "x"), w, "y")
        path = tf.constant("model", name="path")
        whole = {"shape_and_slice": ""} if op_type == "RestoreSlice" else {}
        saved = getattr(tf.raw_ops, op_type)(file_pattern=path, tensor_name="w", dt=tf.float32, **whole)
        saver = v1.train.SaverDef(filename_tensor_name=path.name, restore_op_name=v1.assign(w, saved).op.name)
        v1.train.export_meta_graph(str(tmp_path / "model.meta"), saver_def=saver)
    tf.raw_ops.Save(filename=str(tmp_path / "model"), tensor_names=["w"], data=[tf.constant([3.0, 5.0])])
    assert compiled(tmp_path / "model.meta", outputs=["y"])(2).tolist() == [6, 10]


@pytest.mark.parametrize("version", [1, 2])
def test_a_graph_beside_its_checkpoint_is_pointed_to_it(tf, tmp_path, version):
    prefix, _ = checkpointed(tf, tmp_path, write_version=version)
    with pytest.raises(errors.FailedPreconditionError, match=r"holds the variables w/part_0, w/part_1.*\.meta"):
        compiled(tmp_path / "graph.pb", outputs=["y"])
    report = inspected(tmp_path / "graph.pb", "--output", "y")
    assert f"the checkpoint {prefix} holds" in report
    assert "--init" not in report
    (tmp_path / "alone").mkdir()
    report = inspected(shutil.copy(tmp_path / "graph.pb", tmp_path / "alone"), "--output", "y")
    assert "--init w/part_0/Assign,w/part_1/Assign" in report
    assert "with random values" in report


def test_inspect_suggests_only_what_the_checkpoint_lacks(tf, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default():
        build(v1)
        with started(v1) as session:
            prefix = v1.train.Saver().save(session, str(tmp_path / "model"))
    report = inspected(f"{prefix}.meta", "--output", "y")
    assert report.split()[-2:] == ["--init", "offset/Assign,key_value_init/LookupTableImportV2"]


@pytest.mark.parametrize("has_variable", [False, True])
def test_a_saved_model_with_no_signature_is_refused(tf, tmp_path, has_variable):
    model = tf.Module()
    model.w = tf.Variable([2.0], name="w") if has_variable else None
    tf.saved_model.save(model, str(tmp_path))
    with pytest.raises(errors.InvalidArgumentError, match="has no signature"):
        compiled(tmp_path)
    if has_variable:
        assert compiled(tmp_path, outputs=["w/Read/ReadVariableOp"])().tolist() == [2]
