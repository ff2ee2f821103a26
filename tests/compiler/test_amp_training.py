"""Mixed precision on graphs with gradients, which TensorFlow builds."""

import numpy as np
import pytest

import graphkiln as gk
import graphkiln.passes.pipelines
from graphkiln._precision.trials import relative_error
from graphkiln.dialects.tf.kinds import op_type_of
from graphkiln.frontend.export.graph_def import export_graph_def
from graphkiln.frontend.readers import load_model
from graphkiln.frontend.selection import Selection
from graphkiln.ir.pass_manager import run_passes
from graphkiln.ir.types import F16, F32

pytestmark = [pytest.mark.oracle, pytest.mark.filterwarnings("ignore:.*no faster")]


@pytest.fixture
def tf():
    v1 = pytest.importorskip("tensorflow").compat.v1
    with v1.Graph().as_default():
        yield v1


def variable(tf, *shape):
    values = np.random.default_rng(sum(shape)).normal(0.3 * (len(shape) == 1), 0.3, shape)
    return tf.Variable(values, dtype=tf.float32, use_resource=False)


def conv_norm(tf, x, convolve):
    depth = x.shape[-1]
    x = convolve(x, variable(tf, *[3] * (x.shape.rank - 2), depth, 6), [1] * x.shape.rank, "SAME")
    layout = "NHWC" if x.shape.rank == 4 else "NDHWC"
    return tf.identity(tf.nn.fused_batch_norm(x, variable(tf, 6), variable(tf, 6), data_format=layout)[0])


class Outcome:
    def __init__(self, tf, outputs, options=""):
        self._tf, self._names = tf, [tf.identity(tensor).name for tensor in outputs]
        self._init = [v.initializer.name for v in tf.global_variables()]
        self._graph = tf.get_default_graph().as_graph_def()
        self.module = load_model(self._graph, Selection(outputs=self._names, init=self._init)).module
        run_passes(self.module, f"auto-mixed-precision{{{options}}},fold-casts", verify_each=True)
        self.ops = {op.location.node: op for op in self.module.main.body.walk()}

    def types(self, *names):
        return [self.ops[name].result.dtype for name in names]

    def casts(self):
        """To float16 and to float32."""
        casts = [op for name, op in self.ops.items() if "-CastTo" in name and op_type_of(op) == "Cast"]
        return [sum(op.result.dtype == dtype for op in casts) for dtype in (F16, F32)]

    def error(self, x, amp="float16"):
        """The largest of any output, on either target or in TensorFlow, against TensorFlow in float32."""
        tf, runs = self._tf, []
        config = tf.ConfigProto()
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        converted = tf.GraphDef.FromString(export_graph_def(self.module).SerializeToString())
        for graph_def, init in ((self._graph, self._init), (converted, "init")):
            with tf.Graph().as_default(), tf.Session(config=config) as session:
                tf.import_graph_def(graph_def, name="")
                session.run(init)
                runs.append(session.run(self._names, {"x:0": x}))
        for target in ("cpu", "reference"):
            model = gk.compile(self._graph, outputs=self._names, init=self._init, amp=amp, target=target)
            runs.append(model.run({"x:0": x}))
        return max(relative_error(found, expected) for run in runs[1:] for found, expected in zip(run, runs[0]))


def sample(x):
    return np.random.default_rng(1).normal(size=x.shape).astype(np.float32)


def test_convolution_batch_norm_dropout_and_gradients(tf):
    x = tf.placeholder(tf.float32, [2, 8, 8, 1], "x")
    y = conv_norm(tf, x, tf.nn.conv2d)
    y = tf.add(tf.nn.dropout(y, rate=0.5, seed=3), 1, name="add")
    y = tf.nn.conv2d(y, variable(tf, 3, 3, 6, 2), [1] * 4, "SAME")
    outcome = Outcome(tf, [y, *tf.gradients(y, [x], grad_ys=tf.constant(sample(y)))])
    assert outcome.types("Conv2D", "FusedBatchNormV3", "add", "Conv2D_1") == [F16] * 4
    assert outcome.error(sample(x)) < 2e-3


def test_two_conv3d_blocks_on_variables(tf):
    x = tf.placeholder(tf.float32, [2, 8, 8, 8, 1], "x")
    outcome = Outcome(tf, [conv_norm(tf, conv_norm(tf, x, tf.nn.conv3d), tf.nn.conv3d)])
    assert outcome.types("Conv3D", "FusedBatchNormV3", "Conv3D_1", "FusedBatchNormV3_1") == [F16] * 4
    assert outcome.casts() == [3, 1]
    assert outcome.error(sample(x)) < 1e-2


def test_a_disabled_scope_and_its_gradient_under_the_old_rules(tf):
    x = tf.placeholder(tf.float32, [2, 8, 8, 1], "x")
    with tf.get_default_graph()._attr_scope({"_AutoMixedPrecisionScopeInclude": tf.AttrValue(b=False)}):
        y = conv_norm(tf, x, tf.nn.conv2d)
    y = conv_norm(tf, y, tf.nn.conv2d)
    outcome = Outcome(tf, [y, *tf.gradients(y, [x], grad_ys=tf.constant(sample(y)))], "infer-follows-allow=false")
    first = ("Conv2D", "FusedBatchNormV3", "gradients/Conv2D_grad/Conv2DBackpropInput")
    assert outcome.types(*first, "FusedBatchNormV3_1") == [F32] * 4
    assert outcome.types("Conv2D_1", "gradients/Conv2D_1_grad/Conv2DBackpropInput") == [F16] * 2
    assert outcome.casts() == [2, 2]
    assert outcome.error(sample(x), gk.Amp("float16", infer_follows_allow=False)) < 2e-3
