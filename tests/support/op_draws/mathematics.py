import numpy as np

from support.op_draws.dice import ANY, COMPLEX, FLOATS, INDICES, INTS, PRECISE, REALS, draws


@draws("Abs Neg Sign Square Round Relu Relu6 ZerosLike OnesLike")
def any_unary(d):
    return d.tensor(d.shape(), *FLOATS, *INDICES, "int8", special=True), {}


@draws("""Sqrt Rsqrt Exp Expm1 Log Log1p Tanh Sigmoid Erf Erfc Sin Cos Tan Sinh Cosh Asin Acos Atan Asinh Acosh Atanh
    Floor Ceil Rint IsNan IsInf IsFinite Reciprocal Inv Elu Selu Softplus Softsign LeakyRelu L2Loss""")
def float_unary(d):
    x = d.tensor(d.shape(), *FLOATS, special=True)
    # TensorFlow's f64 erf of an infinity is NaN in the vector lanes and 1 in the rest.
    return np.where(np.isinf(x), 30, x) if d.op == "Erf" and x.dtype == np.float64 else x, {}


@draws("Lgamma Digamma BesselI0e BesselI1e BesselI0 BesselI1")
def special_unary(d):
    return d.tensor(d.shape(), *PRECISE, low=d.pick(-5, 0), high=d.pick(1, 60)), {}


@draws("BesselJ0 BesselJ1 BesselY0 BesselY1 BesselK0 BesselK0e BesselK1 BesselK1e", slow=True)
@draws("Dawsn Expint FresnelCos FresnelSin Spence", slow=True)
def special_over_many_scales(d):
    x = np.exp(d.tensor([60], *PRECISE, low=-5, high=4.4))
    has_zero = (d.op, x.dtype) != ("BesselY1", "float32")  # where TensorFlow gives NaN for -inf
    return np.append(x, x.dtype.type([1, -0.5, -7, *[0] * has_zero]) if d.flag() else x[:0]), {}


@draws("NextAfter")
def next_after(d):
    return (x := d.tensor([40], *PRECISE, special=True)), d.like(x, special=True), {}


@draws("IsotonicRegression", slow=True)
def isotonic(d):
    x = d.tensor(d.shape(2, 2, empty=0), *PRECISE).round(d.pick(0, 3))
    return x, {"output_dtype": x.dtype}


@draws("Erfinv Ndtri")
def inverse_of_probability(d):
    return d.tensor(d.shape(), *PRECISE, low=0 if d.op == "Ndtri" else -1, high=1), {}


@draws("IgammaGradA RandomGammaGrad", slow=True)
@draws("Igamma Igammac Zeta Polygamma Betainc")
def special_functions(d):
    x = d.tensor(d.shape(), *PRECISE, low=0.1, high=d.pick(2, 30))
    if d.op == "Betainc":
        return x, d.like(x, low=0.1, high=20), d.like(x, low=0, high=1), {}
    first = d.like(x, low=0.1, high=6)
    return np.floor(first) if d.op == "Polygamma" else first, x, {}


@draws("Real Imag Angle ComplexAbs")
def complex_to_real(d):
    x = d.tensor(d.shape(), *COMPLEX)
    return x, {"Tout": x.real.dtype}


@draws("Conj")
def conj(d):
    return d.tensor(d.shape(), *COMPLEX), {}


@draws("Invert PopulationCount")
def bits_unary(d):
    return d.tensor(d.shape(), *INTS, low=-100, high=120), {}


def pair(d, *dtypes, **options):
    shape, dtype = d.shape(), d.pick(*dtypes)
    return [d.tensor(d.broadcastable(shape), dtype, **options) for _ in range(2)]


@draws("Add AddV2 Sub Mul Equal NotEqual SquaredDifference")
def any_binary(d):
    return *pair(d, *FLOATS, *INDICES, "uint8", *COMPLEX, special=True), {}


@draws("Maximum Minimum Less LessEqual Greater GreaterEqual Div FloorDiv FloorMod Mod TruncateDiv TruncateMod Pow")
def real_binary(d):
    return *pair(d, *REALS, high=9, special=True), {}


@draws("RealDiv DivNoNan MulNoNan Xdivy Xlogy Xlog1py Atan2")
def float_binary(d):
    return *pair(d, *PRECISE, special=True), {}


@draws("BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift")
def bits_binary(d):
    return *pair(d, *INTS, high=70), {}


@draws("LogicalAnd LogicalOr")
def logic(d):
    return *pair(d, "bool"), {}


@draws("""TanhGrad SigmoidGrad SqrtGrad RsqrtGrad ReciprocalGrad ReluGrad Relu6Grad LeakyReluGrad EluGrad SeluGrad
    SoftplusGrad SoftsignGrad ApproximateEqual""")
def same_shape_binary(d):
    x = d.tensor(d.shape(), *PRECISE, high=8)
    return x, d.like(x, high=8), {}


@draws("AddN")
def add_n(d):
    x = d.tensor(d.shape(), *REALS)
    return [d.like(x) for _ in range(d.int(1, 4))], {}


@draws("ClipByValue")
def clip(d):
    x = d.tensor(d.shape(), *REALS, special=True)
    shape = d.pick((), x.shape)
    return x, d.tensor(shape, x.dtype, high=0), d.tensor(shape, x.dtype, low=0), {}


@draws("Select SelectV2")
def select(d):
    x = d.tensor(d.shape(), *ANY)
    shape = d.broadcastable(x.shape) if d.op == "SelectV2" else d.pick((), x.shape[:1], x.shape)
    return d.tensor(shape, "bool"), x, d.like(x), {}


@draws("Cast")
def cast(d):
    kinds = (*FLOATS, *INTS, *COMPLEX, "bool")
    return d.tensor(d.shape(), *kinds, low=0, high=100), {"DstT": np.dtype(d.pick(*kinds)), "Truncate": d.flag(0.3)}


@draws("Bitcast")
def bitcast(d):
    source, target = np.dtype(d.pick(*INTS, *PRECISE, *COMPLEX)), np.dtype(d.pick(*INTS))
    last = [target.itemsize // source.itemsize] * (target.itemsize > source.itemsize)
    return d.tensor(d.shape(0, 2) + last, source, high=100), {"type": target}


@draws("Sum Prod Max Min Mean All Any EuclideanNorm")
def reduction(d):
    dtypes = {"All": ["bool"], "Any": ["bool"], "EuclideanNorm": (*PRECISE, *COMPLEX)}.get(d.op, REALS)
    x = d.tensor(d.shape(0, 4), *dtypes, low=-1 if d.op == "Prod" else -9, high=1, special=d.flag(0.2))
    axes = [axis - x.ndim * d.flag() for axis in d.rng.permutation(x.ndim) if d.flag()]
    return x, d.fixed(axes, d.pick(*INDICES)), {"keep_dims": d.flag()}


@draws("ArgMax ArgMin")
def arg_extreme(d):
    x = d.tensor(d.shape(1, 4), *REALS, "uint8", "float16")
    return x, d.fixed(d.axis(x.ndim)), {"output_type": np.dtype(d.pick(*INDICES))}


@draws("Cumsum Cumprod CumulativeLogsumexp")
def scan(d):
    x = d.tensor(d.shape(1), *(PRECISE if "Log" in d.op else REALS), low=-1, high=2)
    return x, d.fixed(d.axis(x.ndim)), {"exclusive": d.flag(), "reverse": d.flag()}


@draws("MatMul BatchMatMul BatchMatMulV2")
def matmul(d):
    batch, (m, k, n), flips = [] if d.op == "MatMul" else d.shape(0, 2), d.shape(3, 3), (d.flag(), d.flag())
    dtype = d.pick(*REALS, "complex64")
    batches = [d.broadcastable(batch) if d.op.endswith("V2") else batch for _ in range(2)]
    x, y = (d.tensor(b + last[:: -1 if flip else 1], dtype) for b, last, flip in zip(batches, ([m, k], [k, n]), flips))
    return x, y, dict(zip(("transpose_a", "transpose_b") if d.op == "MatMul" else ("adj_x", "adj_y"), flips))


@draws("Einsum")
def einsum(d):
    extents, batch, dtype = dict(zip("abcd", d.shape(4, 4))), d.shape(0, 2), d.pick(*PRECISE)
    words = ["".join(d.pick(*extents) for _ in range(d.int(0, 3))) for _ in range(d.int(1, 2))]
    output = "".join(label for label in d.rng.permutation(sorted(set("".join(words)))) if d.flag())
    dots = "..." * d.flag()
    output += output[:1] * d.flag(0.2)
    operands = [
        d.tensor((d.broadcastable(batch) if dots else []) + [extents[c] for c in word], dtype) for word in words
    ]
    return operands, {"equation": ",".join(dots + word for word in words) + f"->{output}{dots}"}


@draws("Cross")
def cross(d):
    x = d.tensor([*d.shape(0, 2), 3], *REALS)
    return x, d.like(x), {}


@draws(
    "MatrixDeterminant LogMatrixDeterminant MatrixInverse MatrixSolve MatrixTriangularSolve Cholesky Lu MatrixSolveLs"
)
def square_matrices(d):
    size, batch = d.int(1, 5), d.shape(0, 2, empty=0)
    x = d.tensor([*batch, size, size], *PRECISE, "complex128", low=-1, high=1)
    x = x @ x.conj().swapaxes(-1, -2) if d.op == "Cholesky" else x
    x = x + 6 * np.eye(size, dtype=x.dtype)[d.rng.permutation(size) if d.op == "Lu" else slice(None)]
    sides = [d.tensor([*batch, size, d.int(1, 3)], x.dtype)] * ("Solve" in d.op)
    if d.op == "MatrixSolveLs":
        return x[..., : d.int(1, size)], *sides, np.array(d.pick(0.0, 0.5)), {"fast": d.flag()}
    attrs = {"adjoint": d.flag()} if sides or "Inverse" in d.op else {}
    return x, *sides, attrs | ({"lower": d.flag()} if "Triangular" in d.op else {})


@draws("TridiagonalSolve TridiagonalMatMul BandedTriangularSolve", slow=True)
def banded(d):
    batch, size = d.shape(1, 2, empty=0), d.int(1 if d.op.startswith("Tri") else 2, 7)
    sides = d.tensor([*batch, size, d.int(1, 3)], "float64", "complex128")
    if "MatMul" in d.op:
        return *d.tensor([3, *batch, 1, size], sides.dtype), sides, {}
    if d.op == "TridiagonalSolve":
        return d.tensor([*batch, 3, size], sides.dtype), sides, {"partial_pivoting": d.flag()}
    bands = d.tensor([*(d.pick(1, n) for n in batch), d.int(2, size), size], sides.dtype, low=1)
    return bands, sides, {"lower": d.flag(), "adjoint": d.flag()}


@draws("MatrixSquareRoot MatrixLogarithm Eig", slow=True)
def matrix_functions(d):
    size = d.int(1, 5)
    x = d.tensor([*d.shape(0, 1, empty=0), size, size], *COMPLEX, *PRECISE * ("Root" in d.op))
    if d.op == "Eig":
        return x.astype("complex128"), {"compute_v": False, "Tout": np.dtype("complex128")}
    return x + 7 * np.eye(size, dtype=x.dtype), {}


@draws("Svd SelfAdjointEigV2 Qr")
def spectra(d):
    """Without the vectors, whose signs are a matter of choice."""
    rows, columns = d.ints(2, 1, 5)
    x = d.tensor([*d.shape(0, 2, empty=0), rows, rows if "Eig" in d.op else columns], *PRECISE)
    return x, {"Svd": {"compute_uv": False}, "Qr": {"full_matrices": d.flag()}}.get(d.op, {"compute_v": False})


@draws("FFT IFFT FFT2D IFFT2D FFT3D IFFT3D RFFT IRFFT RFFT2D IRFFT2D RFFT3D IRFFT3D")
def fourier(d):
    count = int(d.op[-2]) if d.op.endswith("D") else 1
    lengths = [d.pick(1, 2, 7, 16, 100, 243, 521, 1042, 4096)] if count == 1 else d.ints(count, 1, 9)
    batch, (real, whole) = d.shape(0, 1), d.pick(*zip(PRECISE, COMPLEX))
    if "R" not in d.op:
        return d.tensor(batch + lengths, whole), {}
    if d.op.startswith("R"):
        return (
            d.tensor(batch + [n + d.int(0, 1) for n in lengths], real),
            d.fixed(lengths),
            {"Tcomplex": np.dtype(whole)},
        )
    spectrum = np.fft.rfftn(d.tensor(batch + lengths), axes=range(-count, 0)).astype(whole)
    return spectrum, d.fixed(lengths), {"Treal": np.dtype(real)}


def sample_options(d):
    return {"dtype": np.dtype(d.pick(*FLOATS))}


@draws("RandomUniform RandomStandardNormal TruncatedNormal RandomUniformInt RandomShuffle Multinomial")
def stateful_random(d):
    seeds = {"seed": d.int(1, 2**31), "seed2": d.int(0, 2**31)}
    if d.op == "RandomShuffle":
        return d.tensor(d.shape(), *REALS), seeds
    if d.op == "Multinomial":
        return d.tensor(d.shape(2, 2, empty=0), *PRECISE), d.fixed(d.int(0, 6)), seeds
    if d.op.endswith("Int"):
        dtype = d.pick(*INDICES)
        return d.fixed(d.shape()), np.array(-5, dtype), np.array(d.pick(3, 2**31 - 1), dtype), seeds
    return d.fixed(d.shape()), seeds | sample_options(d)


@draws("""StatelessRandomUniform StatelessRandomNormal StatelessTruncatedNormal StatelessRandomUniformInt
    StatelessRandomUniformV2 StatelessRandomNormalV2 StatelessTruncatedNormalV2 StatelessRandomUniformIntV2
    StatelessRandomUniformFullInt StatelessRandomUniformFullIntV2 StatelessRandomGetKeyCounter""")
def stateless_random(d):
    source = [d.tensor([2], *INDICES, high=2**30)]
    if "Key" in d.op:
        return *source, {}
    if d.op.endswith("V2"):
        source = [d.tensor([1], "uint64", high=2**62), np.array([2**64 - 2, 7], "uint64"), d.fixed(d.pick(1, 3))]
    if "FullInt" in d.op:
        return d.fixed(d.shape()), *source, {"dtype": np.dtype(d.pick(*INDICES, "uint32", "uint64"))}
    if "Int" in d.op:
        dtype = d.pick(*INDICES)
        return d.fixed(d.shape()), *source, np.array(-5, dtype), np.array(1000, dtype), {}
    return d.fixed(d.shape()), *source, sample_options(d)


@draws("RandomGamma RandomPoissonV2")
def rejection_samplers(d):
    parameters = d.tensor(d.shape(0, 1), *PRECISE, low=0.05, high=d.pick(2, 60))
    parameters = np.where(d.tensor(parameters.shape) > 2, 1, parameters)
    attrs = {"dtype": np.dtype(d.pick(*REALS))} if "Poisson" in d.op else {}
    return d.fixed(d.shape(0, 2)), parameters, attrs | {"seed": d.int(1, 99), "seed2": d.int(0, 99)}


@draws("UniformCandidateSampler LogUniformCandidateSampler ComputeAccidentalHits")
def candidates(d):
    limit = d.pick(9, 1000)
    classes = d.tensor([d.int(0, 4), 2], "int64", low=0, high=8)
    if "Hits" in d.op:
        return classes, d.tensor([5], "int64", low=0, high=8), {"num_true": 2}
    return classes, {"num_true": 2, "num_sampled": d.int(1, 9), "unique": d.flag(), "range_max": limit, "seed": 3}
