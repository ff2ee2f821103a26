"""`XlaCallModule` on small programs, against NumPy. They need only the extra `jax`."""

import sys

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.ir.attributes import bytes_to_text
from support.graph_builder import Graph, element, shape_attr

pytestmark = pytest.mark.oracle
stablehlo = pytest.importorskip("jaxlib.mlir.dialects.stablehlo")

X = np.array([[1, -2.5, 3e9], [np.nan, 4, 4], [-3e9, 0.5, 0.5]], np.float32)


def program(arguments, results, body, functions=""):
    """As a portable artifact. `R` stands for the type of some rows, `F` for a float and `I` for an integer."""
    text = f"func.func @main({arguments}) -> ({results}) {{\n{body} : {results}\n}}\n{functions}"
    for short, full in {"R": "tensor<?x3xf32>", "F": "tensor<f32>", "I": "tensor<i32>", "s.": "stablehlo."}.items():
        text = text.replace(f"${short}", full)
    return stablehlo.serialize_portable_artifact_str(text, stablehlo.get_current_version())


def call(g, module, operands, dtypes, **attrs):
    types = {"Tout": tuple(map(element, dtypes)), "Sout": (shape_attr(None),) * len(dtypes)}
    return g.op("XlaCallModule", operands, version=9, module=bytes_to_text(module), **types, **attrs)


def compiled(module, dtypes, attrs=(), **options):
    g = Graph()
    results = call(g, module, [g.placeholder("x", [None, 3])], dtypes, **dict(attrs))
    return gk.compile(g.proto, outputs=[y.name for y in np.ravel(results)], **options)


def test_a_polymorphic_program_batches_and_is_saved_to_run_without_jaxlib(tmp_path, monkeypatch):
    module = program("%x: $R", "$R, tensor<?xi32>, tensor<?x3xi32>", """
      %n = $s.get_dimension_size %x, dim = 0 : ($R) -> $I
      %zero = $s.constant dense<0> : $I
      %some = $s.compare GT, %n, %zero : ($I, $I) -> tensor<i1>
      $s.custom_call @shape_assertion(%some, %n) {error_message = "b is {0}"} : (tensor<i1>, $I) -> ()
      %rows = $s.reshape %n : ($I) -> tensor<1xi32>
      %three = $s.constant dense<3> : tensor<1xi32>
      %shape = $s.concatenate %rows, %three, dim = 0 : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
      %half = $s.constant dense<[0.5, 2.0, -1.0]> : tensor<3xbf16>
      %w = $s.convert %half : (tensor<3xbf16>) -> tensor<3xf32>
      %ws = $s.dynamic_broadcast_in_dim %w, %shape, dims = [1] : (tensor<3xf32>, tensor<2xi32>) -> $R
      %y = $s.composite "my.scale" %x, %ws {decomposition = @scale} : ($R, $R) -> $R
      %places = $s.dynamic_iota %shape, dim = 1 : (tensor<2xi32>) -> tensor<?x3xi32>
      %least = $s.constant dense<0xFF800000> : $F
      %best:2 = $s.reduce(%x init: %least), (%places init: %zero) across dimensions = [1]
          : ($R, tensor<?x3xi32>, $F, $I) -> (tensor<?xf32>, tensor<?xi32>) reducer(%a: $F, %b: $F) (%i: $I, %j: $I) {
        %0 = $s.compare GT, %a, %b : ($F, $F) -> tensor<i1>
        %1 = $s.compare NE, %a, %a : ($F, $F) -> tensor<i1>
        %2 = $s.or %0, %1 : tensor<i1>
        %3 = $s.compare EQ, %a, %b : ($F, $F) -> tensor<i1>
        %4 = $s.compare LT, %i, %j : ($I, $I) -> tensor<i1>
        %5 = $s.and %3, %4 : tensor<i1>
        %6 = $s.or %2, %5 : tensor<i1>
        %7 = $s.select %2, %a, %b : tensor<i1>, $F
        %8 = $s.select %6, %i, %j : tensor<i1>, $I
        $s.return %7, %8 : $F, $I
      }
      %whole = $s.convert %x : ($R) -> tensor<?x3xi32>
      return %y, %best#1, %whole""", """
      func.func private @scale(%x: $R, %w: $R) -> $R {
        %y = $s.multiply %x, %w : $R
        return %y : $R
      }""")  # fmt: skip
    model = compiled(module, ["float32", "int32", "int32"], batching=gk.Batching())
    assert model.why_unbatched is None and "prim.while" not in model.ir("prim")
    model.save(tmp_path / "m.kiln")
    monkeypatch.setitem(sys.modules, "jaxlib", None)
    with pytest.raises(gk.errors.UnimplementedError, match=r"graphkiln\[jax\]"):
        compiled(b"another module", ["float32"])
    monkeypatch.setattr("graphkiln.dialects.tf.ops.xla.modules.read_functions", None)
    loaded = gk.load(tmp_path / "m.kiln")
    for x in (X, X[:1]):
        saturated = np.nan_to_num(x.astype(float)).clip(-(2**31), 2**31 - 1).astype(np.int32)
        np.testing.assert_equal(list(loaded(x)), [x * np.float32([0.5, 2, -1]), x.argmax(1), saturated])
    with pytest.raises(gk.errors.InvalidArgumentError, match="b is 0"):
        loaded(X[:0])


def test_platforms_extents_tokens_and_loops():
    arguments = "%platform: $I, %n: $I, %token: !$s.token, %x: $R"
    module = program(arguments, "!$s.token, $R, $I, $I", """
      %zero = $s.constant dense<0> : $I
      %one = $s.constant dense<1> : $I
      %step = "$s.case"(%platform) ({
        %0 = $s.custom_call @only_on_a_gpu() : () -> $I
        $s.return %0 : $I
      }, {
        $s.return %one : $I
      }) : ($I) -> $I
      %r:3 = $s.while(%i = %zero, %sum = %x, %same = %x) : $I, $R, $R cond {
        %0 = $s.compare LT, %i, %n : ($I, $I) -> tensor<i1>
        $s.return %0 : tensor<i1>
      } do {
        %0 = $s.add %i, %step : $I
        %1 = $s.add %sum, %same : $R
        $s.return %0, %1, %same : $I, $R, $R
      }
      %undefined = $s.divide %r#0, %zero : $I
      %far = $s.shift_left %r#0, %undefined : $I
      return %token, %r#1, %undefined, %far""")  # fmt: skip
    attrs = {"platforms": ("CUDA", "CPU"), "dim_args_spec": ("0.0",)}
    model = compiled(module, ["float32", "int32", "int32"], attrs, target="reference")
    np.testing.assert_equal(list(model(X)), [4 * X, -1, 0])


def test_attention_among_axes_of_one_is_fused():
    scores, wide, totals = "tensor<2x8x8xf32>", "tensor<1x2x8x8xf32>", "tensor<1x2x8xf32>"
    product = f"batching_dims = [0] x [0], contracting_dims = [{{}}] x [2] : ({scores}, {scores}) -> {scores}"
    module = program(f"%x: {scores}", scores, f"""
      %least = $s.constant dense<0xFF800000> : $F
      %zero = $s.constant dense<0.0> : $F
      %0 = $s.dot_general %x, %x, {product.format(2)}
      %1 = $s.reshape %0 : ({scores}) -> {wide}
      %2 = $s.reduce(%1 init: %least) applies $s.maximum across dimensions = [3] : ({wide}, $F) -> {totals}
      %3 = $s.broadcast_in_dim %2, dims = [0, 1, 2] : ({totals}) -> {wide}
      %4 = $s.subtract %1, %3 : {wide}
      %5 = $s.exponential %4 : {wide}
      %6 = $s.reduce(%5 init: %zero) applies $s.add across dimensions = [3] : ({wide}, $F) -> {totals}
      %7 = $s.broadcast_in_dim %6, dims = [0, 1, 2] : ({totals}) -> {wide}
      %8 = $s.divide %5, %7 : {wide}
      %9 = $s.reshape %8 : ({wide}) -> {scores}
      %10 = $s.dot_general %x, %9, {product.format(1)}
      return %10""")  # fmt: skip
    g, x = Graph(), np.random.default_rng(0).standard_normal((2, 8, 8), np.float32)
    model = gk.compile(g.proto, outputs=[call(g, module, [g.placeholder("x", x.shape)], ["float32"]).name])
    weights = np.exp(x @ x.mT)
    np.testing.assert_allclose(model(x), (weights / weights.sum(2, keepdims=True) @ x).mT, atol=1e-5)
    assert "loop.attention" in model.ir("loop")


def test_only_a_variable_that_comes_back_unchanged_is_a_constant():
    module = program("%a: $F, %b: $F", "$F, $F", "%sum = $s.add %a, %b : $F\nreturn %a, %sum")
    g = Graph()
    handles = [g.resource_variable(name, 2) for name in ("step", "total")]
    results = call(g, module, list(map(g.read, handles)), ["float32"] * 2)
    writes = [g.op("AssignVariableOp", *pair) for pair in zip(handles, results)]
    total = g.op("Identity", results[1], after=writes)
    model = gk.compile(g.proto, outputs=[total.name], init=["step/init", "total/init"], target="reference")
    assert [model(), model()] == [4, 6]
    assert model.ir("tf").count("tf.AssignVariableOp") == 1


def test_what_is_not_supported_is_listed_at_once():
    module = program("%x: $R", "$R", """
      %0 = $s.custom_call @mine(%x) : ($R) -> $R
      %1 = $s.convert %0 : ($R) -> tensor<?x3xf8E5M2>
      %2 = $s.partition_id : tensor<ui32>
      return %0""")  # fmt: skip
    with pytest.raises(gk.errors.UnimplementedError, match="@mine, partition_id, the type f8E5M2"):
        compiled(module, ["float32"])
    with pytest.raises(gk.errors.InvalidArgumentError, match="the StableHLO module is damaged"):
        compiled(module[:-20], ["float32"])


def test_lapack_calls_factorise_and_solve():
    square, x = "tensor<3x3xf32>", np.array([[1, 2, 0], [4, 1, 1], [2, 8, 3]], np.float32)
    module = program("%x: $R", f"{square}, tensor<3xi32>, {square}", f"""
      %a = $s.convert %x : ($R) -> {square}
      %lu:3 = $s.custom_call @lapack_sgetrf_ffi(%a) : ({square}) -> ({square}, tensor<3xi32>, $I)
      %y = $s.custom_call @lapack_strsm_ffi(%lu#0, %a) {{mhlo.backend_config = {{
        diag = 85 : ui8, side = 82 : ui8, trans_x = 78 : ui8, uplo = 76 : ui8}}}} : ({square}, {square}) -> {square}
      return %lu#0, %lu#1, %y""")  # fmt: skip
    factors, swaps, y = compiled(module, ["float32", "int32", "float32"])(x)
    lower = np.tril(factors, -1) + np.eye(3)
    assert swaps.tolist() == [2, 3, 3]
    np.testing.assert_allclose(lower @ np.triu(factors), x[[1, 2, 0]], atol=1e-5)
    np.testing.assert_allclose(y @ lower, x, atol=1e-5)


def test_lapack_calls_take_a_matrix_that_is_singular_and_not_square():
    wide, thin, pair = "tensor<2x3xf32>", "tensor<2x2xf32>", "tensor<2xf32>"
    module = program("%x: $R", f"{wide}, {wide}, {thin}, {pair}", f"""
      %a = $s.convert %x : ($R) -> {wide}
      %lu:3 = $s.custom_call @lapack_sgetrf_ffi(%a) : ({wide}) -> ({wide}, tensor<2xi32>, $I)
      %qr:2 = $s.custom_call @lapack_sgeqrf_ffi(%a) : ({wide}) -> ({wide}, {pair})
      %v = $s.slice %qr#0 [0:2, 0:2] : ({wide}) -> {thin}
      %q = $s.custom_call @lapack_sorgqr_ffi(%v, %qr#1) : ({thin}, {pair}) -> {thin}
      %svd:5 = $s.custom_call @lapack_sgesdd_ffi(%a) {{mhlo.backend_config = {{mode = 78 : ui8}}}}
          : ({wide}) -> ({wide}, {pair}, {thin}, {wide}, $I)
      return %lu#0, %qr#0, %q, %svd#1""")  # fmt: skip
    x = np.array([[1, 2, 3], [2, 4, 8]], np.float32)
    factors, r, q, values = compiled(module, ["float32"] * 4, target="reference")(x)
    assert factors.tolist() == [[2, 4, 8], [0.5, 0, -1]]
    np.testing.assert_allclose(np.hstack([q @ np.triu(r), q @ q.T]), np.hstack([x, np.eye(2)]), atol=1e-5)
    np.testing.assert_allclose(values, np.linalg.svdvals(x), rtol=1e-5)


def test_calls_cannot_expand_without_bound():
    twice = "func.func private @f{0}(%x: $R) -> $R {{ %0 = call @f{1}(%x) : ($R) -> $R\n"
    twice += "%1 = call @f{1}(%0) : ($R) -> $R\nreturn %1 : $R }}\n"
    functions = "".join(twice.format(i, i + 1) for i in range(30))
    functions += "func.func private @f30(%x: $R) -> $R { return %x : $R }"
    with pytest.raises(gk.errors.ResourceExhaustedError, match="past the limit nodes"):
        compiled(program("%x: $R", "$R", "%0 = call @f0(%x) : ($R) -> $R\nreturn %0", functions), ["float32"])


def test_what_does_not_fit_a_module_is_named():
    module = program("%x: $R", "$R", "%0 = $s.custom_call @lapack_spotrf_ffi(%x) : ($R) -> $R\nreturn %0")
    with pytest.raises(gk.errors.InvalidArgumentError, match=r"malformed op: .*'uplo'"):
        compiled(module, ["float32"])
    with pytest.raises(gk.errors.InvalidArgumentError, match=r"'0\.2', which is no axis"):
        compiled(module, ["float32"], {"dim_args_spec": ("0.2",)})
    with pytest.raises(gk.errors.InvalidArgumentError, match="gives f32, which Tout does not say"):
        compiled(program("%x: $R", "$R", "return %x"), ["int32"])


def test_an_unsigned_start_is_never_negative():
    g, x = Graph(), np.float32([1, 2, 3])
    body = "%0 = $s.dynamic_slice %x, %at, sizes = [1] : (tensor<3xf32>, tensor<ui64>) -> tensor<1xf32>\nreturn %0"
    module = program("%x: tensor<3xf32>, %at: tensor<ui64>", "tensor<1xf32>", body)
    y = call(g, module, [g.const(x), g.placeholder("at", [], np.uint64)], ["float32"])
    assert gk.compile(g.proto, outputs=[y.name], target="reference")(np.uint64(2**64 - 1)) == 3
