"""Use lists, the rewriter and the pass manager."""

import pytest

from graphkiln.dialects.tf import kinds  # noqa: F401 - makes the tf ops below pure
from graphkiln.errors import InternalError, InvalidArgumentError
from graphkiln.ir import Builder, PatternSet, pass_manager, register_pass, register_pipeline
from graphkiln.ir.pass_manager import parse_pipeline, run_passes
from graphkiln.ir.text.parser import parse_module


def chain(*names):
    lines = [f'%{i + 1} = "{name}"(%{i}) : (tensor<f32>) -> tensor<f32>' for i, name in enumerate(names)]
    head, tail = "func.func @main(%0: tensor<f32>) -> tensor<f32> {", f"return %{len(names)} : tensor<f32> }}"
    return parse_module("\n".join([head, *lines, tail]))


def names(module):
    return [op.name for op in module.main.body][:-1]


def test_a_used_operation_cannot_be_erased():
    module = chain("tf.Neg", "tf.Abs")
    first = module.main.body.first
    with pytest.raises(InternalError, match="in use"):
        first.erase()
    first.replace_with(module.main.arguments)
    assert [op.name for op in module.main.arguments[0].users] == names(module) == ["tf.Abs"]


def test_a_clone_shares_no_values():
    module = chain("tf.Neg", "tf.Abs")
    copy = module.clone()
    copy.main.body.first.replace_with(copy.main.arguments)
    assert (names(module), names(copy)) == (["tf.Neg", "tf.Abs"], ["tf.Abs"])


def test_patterns_run_until_none_applies_and_dead_ops_go():
    patterns = PatternSet(Builder)

    @patterns.on("tf.Neg")
    def cancel(b, op):
        inner = op.operands[0].op
        return inner.operands[0] if inner is not None and inner.name == "tf.Neg" else None

    @patterns.on("test.minus")
    def respell(b, op):
        return b.create("tf.Neg", op.operands, [op.result.type]).result

    module = chain("tf.Neg", "test.minus", "tf.Neg", "test.effect", "tf.Neg", "tf.Neg")
    assert patterns.apply(module.main.body) == {"cancel": 2, "respell": 1}
    assert names(module) == ["tf.Neg", "test.effect"]


def test_patterns_that_never_settle_are_reported():
    patterns = PatternSet(Builder)

    @patterns.on("tf.Neg")
    def again(b, op):
        return b.create("tf.Neg", op.operands, [op.result.type]).result

    with pytest.raises(InternalError, match="do not converge; the last was again"):
        patterns.apply(chain("tf.Neg").main.body)


@pytest.fixture
def calls(monkeypatch):
    monkeypatch.setattr(pass_manager, "PASSES", {})
    monkeypatch.setattr(pass_manager, "PIPELINES", {})
    seen = []

    @register_pass("note")
    def note(module, *, most_ops=1, loud=False, ops=()):
        seen.append((most_ops, loud, ops))

    @register_pass("spoil")
    def spoil(module):
        module.main.body.insert(module.main.body.first)

    register_pipeline("twice", ["note", "note{most-ops=2}"])
    register_pipeline("endless", ["note", "endless"])
    return seen


def test_options_and_pipelines(calls):
    run_passes(chain(), " twice, note{loud ops=A,B} ")
    assert calls == [(1, False, ()), (2, False, ()), (1, True, ("A", "B"))]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("notes", "did you mean note"),
        ("note{size=1}", "no option 'size'"),
        ("note{most-ops=many}", "'many' is not a value for most-ops"),
        ("twice{loud}", "takes no options"),
        ("note{", "cannot read"),
        ("endless", "contains itself"),
    ],
)
def test_bad_pipelines(calls, text, words):
    with pytest.raises(InvalidArgumentError, match=f"Invalid pass_pipeline: .*{words}"):
        parse_pipeline(text)


def test_verify_each_names_the_pass(calls):
    with pytest.raises(InternalError, match="the pass spoil left invalid IR"):
        run_passes(chain("tf.Neg"), "note,spoil", verify_each=True)
