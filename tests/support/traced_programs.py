"""Programs that read the same with `tensorflow` or `graphkiln.ops` as `m`, each with the arrays that it takes."""

import zlib

import numpy as np

PROGRAMS = {}


def program(name, function, *makers):
    """A tuple stands for normal float32 numbers of that shape."""
    numbers = np.random.default_rng(zlib.crc32(name.encode()))
    arrays = [numbers.normal(size=x).astype(np.float32) if isinstance(x, tuple) else np.asarray(x) for x in makers]
    PROGRAMS[name] = function, arrays


def floats(*values):
    return np.array(values, np.float32)


def fused_batch_norm(m, *operands, **options):
    return (m.compat.v1.nn if hasattr(m, "compat") else m.nn).fused_batch_norm(*operands, **options)[0]


def elman(m, xs, w, u):
    def step(t, h, outputs):
        h = m.tanh(m.matmul(xs[t], w) + m.matmul(h, u))
        return t + 1, h, outputs.write(t, h)

    start = 0, m.zeros([xs.shape[1], 4]), m.TensorArray(np.float32, m.shape(xs)[0])
    return m.while_loop(lambda t, *_: t < m.shape(xs)[0], step, start)[2].stack()


def nested_loops(m, x, y):
    def outer(i, a):
        inner = m.while_loop(lambda j, _: j <= i, lambda j, c: (j + 1, m.sin(c * y) + a), (0, a))[1]
        return i + 1, m.cond(i % 2 == 0, lambda: inner * x, lambda: m.cos(inner))

    return m.while_loop(lambda i, _: i < 3, outer, (m.constant(0), x))[1]


def growing(m, x):
    spec = m.TensorShape if hasattr(m, "TensorShape") else list
    step = lambda i, a: (i + 1, m.concat([m.sin(a), a[:1] * x[0]], 0))  # noqa: E731
    return m.while_loop(lambda i, _: i < 3, step, (0, x), shape_invariants=(spec([]), spec([None])))[1]


def until_small(m, x):
    return m.while_loop(lambda a: m.reduce_sum(a * a) > 0.1, lambda a: (m.tanh(a) * 0.7,), (x,))[0]


def spd(m, x):
    return m.matmul(x, x, transpose_b=True) + m.eye(3)


KINKS = floats(-1, 0, 0, 2, 6, 7)
program("stft", lambda m, x: m.abs(m.signal.stft(x, 16, 6, pad_end=True)), (2, 50))
program("stft long", lambda m, x: m.math.imag(m.signal.stft(x, 100, 40, 256, m.signal.hamming_window)), (300,))
program(
    "inverse stft",
    lambda m, a, b: m.signal.inverse_stft(m.complex(a, b), 12, 4, 16, m.signal.inverse_stft_window_fn(4)),
    (2, 5, 9),
    (2, 5, 9),
)
program(
    "fft",
    lambda m, a, b: m.math.real(m.signal.ifft2d(m.signal.fftshift(m.signal.fft(m.complex(a, b))))),
    (2, 6),
    (2, 6),
)
program("einsum", lambda m, a, b: m.einsum("bij,bjk->kbi", a, b), (2, 3, 4), (2, 4, 5))
program("einsum of four", lambda m, a, b, c, d: m.einsum("...ab,bc,cd,d", a, b, c, d), (2, 3, 4), (4, 5), (5, 2), (2,))
program("einsum diagonal", lambda m, a: m.einsum("iij->ji", a), (3, 3, 2))
program("batch matmul", lambda m, a, b: m.matmul(a, b, transpose_b=True), (2, 1, 3, 4), (5, 2, 4))
program("tensordot", lambda m, a, b: m.tensordot(a, b, [[0, 2], [2, 1]]), (2, 3, 4), (5, 4, 2))
program("broadcasting", lambda m, a, b, c: (a * b - c) / (m.exp(c) + 1), (3, 1, 4), (2, 1), ())
program("gather", lambda m, x: m.gather(x, [[2, 0], [2, 2]], axis=1), (2, 3, 2))
program(
    "gather in batches", lambda m, x, i: m.gather(x, i, axis=2, batch_dims=1), (2, 2, 3), [[0, 2, 2, 1], [1, 1, 0, 2]]
)
program("gather_nd", lambda m, x: m.gather_nd(x, [[[1], [0]], [[2], [2]]], batch_dims=1), (2, 3, 2))
for layout, shape in {"NHWC": (2, 3, 2, 4), "NCHW": (2, 4, 3, 2)}.items():
    for rows in (2, 0):
        program(
            f"batch norm {layout} {rows}",
            lambda m, *xs, f=layout: fused_batch_norm(m, *xs, data_format=f),
            (rows, *shape[1:]),
            (4,),
            (4,),
        )
        program(
            f"batch norm inference {layout} {rows}",
            lambda m, *xs, f=layout: fused_batch_norm(
                m, *xs, floats(0, 1, 2, 3), floats(1, 2, 3, 4), data_format=f, is_training=False
            ),
            (rows, *shape[1:]),
            (4,),
            (4,),
        )
program("moments", lambda m, x, s: m.nn.batch_normalization(x, *m.nn.moments(x, [0]), None, s, 1e-3), (5, 3), (3,))
program("softmax", lambda m, x: m.nn.softmax(x, axis=1) + m.nn.log_softmax(x), (2, 3, 4))
program("cross entropy", lambda m, x, z: m.nn.softmax_cross_entropy_with_logits(m.abs(z), x), (2, 3, 4), (2, 3, 4))
program("sparse cross entropy", lambda m, x, z: m.nn.sparse_softmax_cross_entropy_with_logits(z, x), (3, 4), [0, 3, 1])
program("sigmoid cross entropy", lambda m, x, z: m.nn.sigmoid_cross_entropy_with_logits(z, x), KINKS, (6,))
program("elman", elman, (5, 2, 3), (3, 4), (4, 4))
program("nested loops", nested_loops, (3,), (3,))
program("growing", growing, (2,))
program("until small", until_small, (3,))
program(
    "cond", lambda m, x, y: m.cond(m.reduce_sum(x) > 0, lambda: x * y, lambda: m.sqrt(-m.reduce_sum(x)) + y), (3,), (3,)
)
program("switch", lambda m, x, i: m.switch_case(i, [lambda: x * x, lambda: m.exp(x)], lambda: -x), (3,), np.int32(1))
program("scan", lambda m, x: m.scan(lambda a, row: m.tanh(a) * row, x, reverse=True) + m.map_fn(m.sin, x), (4, 2))
program("fold", lambda m, x, y: m.foldl(lambda a, row: a * row + 1, x, y), (4, 2), (2,))
program("leaky_relu", lambda m, x: m.nn.leaky_relu(x * x * x + x, 0.3) * x, KINKS)
program(
    "kinks",
    lambda m, x: m.nn.relu(x) + 2 * m.nn.relu6(x) + 4 * m.abs(x) + m.nn.elu(x) + m.nn.selu(x) + m.sign(x),
    KINKS,
)
program(
    "ties",
    lambda m, x, y: m.maximum(x, y) + 3 * m.minimum(x, y) + m.clip_by_value(x, 0, 2),
    KINKS,
    floats(0, 0, 1, 2, 6, 1),
)
program("tied extremes", lambda m, x: m.reduce_max(x, 1) + 3 * m.reduce_min(x, 1), floats([1, 1, 0], [2, 0, 0]))
program("tied pool", lambda m, x: m.nn.max_pool2d(x, 3, 2, "SAME"), np.ones((1, 5, 4, 1), np.float32))
program("tied segments", lambda m, x: m.math.unsorted_segment_max(x, [0, 0, 0, 1, 1, 1], 2), floats(1, 1, 0, 2, 2, 2))
program(
    "zeros in products",
    lambda m, x: m.reduce_prod(x, 1) + m.math.cumprod(x, 1)[:, 2],
    floats([0, 2, 3], [0, 0, 4], [1, 2, 3]),
)
program(
    "zero divisors",
    lambda m, x, y: m.math.divide_no_nan(x, y) + m.math.xlogy(y, y * y) + m.math.xdivy(y, x * x + 2),
    KINKS,
    KINKS[::-1].copy(),
)
program(
    "extremes",
    lambda m, x: m.nn.softplus(x) + m.nn.elu(x) + m.sigmoid(x) + m.reduce_logsumexp(x),
    floats(-200, -20, 0, 20, 200),
)
program("powers", lambda m, x, y: m.pow(m.abs(x), y * y + 1) + x**3 + x % 1.5 + m.math.rsqrt(y * y + 1), KINKS, (6,))
program(
    "special",
    lambda m, x: (
        m.math.lgamma(m.exp(x)) + m.math.erfinv(m.tanh(x) / 2) + m.math.bessel_i1e(x) + m.math.igamma(2.5, m.exp(x))
    ),
    (5,),
)
program(
    "activations",
    lambda m, x: m.nn.gelu(x) + m.nn.gelu(x, True) + m.nn.silu(x) + m.nn.softsign(x) + m.math.l2_normalize(x),
    (7,),
)
program("whole gamma", lambda m, a, x: m.math.igammac(a, x), floats(1, 2, 0.5, 30, 1), floats(0, 0, 200, 35, 3))
program("conv2d", lambda m, x, w: m.nn.conv2d(x, w, 1, "SAME"), (2, 6, 5, 16), (3, 3, 16, 16))
program(
    "conv2d strided",
    lambda m, x, w: m.nn.conv2d(x, w, [2, 3], [[0, 0], [1, 2], [0, 1], [0, 0]]),
    (2, 7, 8, 3),
    (3, 2, 3, 4),
)
program("conv1d", lambda m, x, w: m.nn.conv1d(x, w, 2, "VALID"), (2, 9, 3), (3, 3, 2))
program("conv3d", lambda m, x, w: m.nn.conv3d(x, w, [1, 1, 2, 1, 1], "SAME"), (1, 3, 4, 3, 2), (2, 2, 2, 2, 3))
program(
    "separable",
    lambda m, x, w, p: m.nn.separable_conv2d(x, w, p, [1, 2, 2, 1], "SAME"),
    (2, 5, 5, 3),
    (3, 3, 3, 2),
    (1, 1, 6, 2),
)
program("conv transpose", lambda m, x, w: m.nn.conv2d_transpose(x, w, [2, 6, 6, 2], 2), (2, 3, 3, 4), (3, 3, 2, 4))
program("pools", lambda m, x: m.nn.max_pool(x, 2, 2, "VALID") + m.nn.avg_pool(x, 3, 2, "SAME"), (2, 6, 4, 3))
program("resize", lambda m, x: m.image.resize(x, [5, 3]) + m.image.resize(x, [5, 3], "nearest"), (2, 3, 4, 2))
program(
    "slices",
    lambda m, x: x[1:, ::-2, None][..., 0] + x[-1, 1, :1] + m.pad(x, [[0, 0], [1, 1], [0, 0]], "REFLECT")[0, 0, 0],
    (3, 4, 2),
)
program(
    "joins",
    lambda m, x: m.tile(m.stack(m.split(x, 2, 1)[::-1]), [1, 2, 1]) * m.repeat(m.roll(x, 1, 0), 2, 0)[:, :2],
    (3, 4),
)
program("masks", lambda m, x: m.boolean_mask(x, x[:, 0] > 0) * m.math.reduce_std(m.where(x > 0, x, 0.5)), (6, 2))
program(
    "sorting", lambda m, x: m.sort(x, 0)[:, :2] + m.math.top_k(x, 2).values * m.cumsum(x, 1, True, True)[:, :2], (3, 4)
)
program(
    "scatters",
    lambda m, x, y: m.tensor_scatter_nd_update(x, [[2], [0]], y) * m.scatter_nd([[1], [1]], y, [3, 2]),
    (3, 2),
    (2, 2),
)
program(
    "norms",
    lambda m, x: m.norm(x, axis=1) + m.norm(x, 1) + m.norm(x, np.inf, [0, 1]) + m.clip_by_norm(x, 1.0)[:, 0],
    (3, 4),
)
program(
    "solvers",
    lambda m, x, y: m.linalg.solve(spd(m, x), y) + m.linalg.inv(spd(m, x))[:, :2] * m.linalg.det(x),
    (3, 3),
    (3, 2),
)
program(
    "cholesky",
    lambda m, x, y: m.linalg.cholesky_solve(m.linalg.cholesky(spd(m, x)), y) + m.linalg.slogdet(x)[1],
    (3, 3),
    (3, 2),
)
program(
    "spectra",
    lambda m, x: m.linalg.eigh(spd(m, x))[1] ** 2 + m.linalg.svd(x)[2] ** 2 * m.linalg.svd(x, compute_uv=False),
    (3, 3),
)
program(
    "tall factors",
    lambda m, x: m.linalg.qr(x)[0] ** 2 + m.linalg.svd(x)[1] ** 2 + m.linalg.qr(m.transpose(x))[1][0, 3] ** 2,
    (4, 3),
)
program("stop", lambda m, x: x * m.stop_gradient(x) + m.floor(x) * m.one_hot(m.argmax(x), 4), (4,))
