"""Factories for the ops that flash-export corrects, on the inputs that torch-mlir gets wrong."""

import torch
from modules import Function
from torch import inf, nan, tensor
from torch.nn import functional

X = tensor([[3, nan, 1, -inf, 0, 2.5], [2, 2, -1, nan, nan, 2], [-0.5, inf, 1.5, 1.5, -2.5, 0.5]])
Y = tensor([[nan, 1, 1, 2, 0, -2], [-3, 0, 2, 1, nan, -inf], [inf, inf, -1, nan, 2, -3]])
COLUMNS = tensor([[0, 5, 5], [1, 1, 1]])


def orders_with_nan():
    def function(x):
        down = x.sort(stable=True, descending=True)
        return (
            x.sort(),
            down,
            x.argsort(dim=0, stable=True),
            x.topk(2)[0],
            x.topk(1, sorted=False)[0],
            x.kthvalue(5)[0],
        )

    return Function(function), (X,)


def extremes_with_nan():
    def function(x, y):
        image = torch.cat([torch.full_like(x, -inf), x])[None, None]
        return (
            (x.argmax(1), x.argmin(1), x.argmax(), x.max(1), x.min(0, keepdim=True)),
            (x.maximum(y), x.minimum(y), x.fmax(y), torch.where(x > y, x, y), x.isclose(y)),
            x.sign(),
            (
                x.clamp(-1, 1),
                x.clamp(min=y),
                x.relu(),
                functional.relu6(x),
                functional.threshold(x, 1.0, 1.0),
            ),
            functional.max_pool2d(image, 3, 2, 1, return_indices=True),
        )

    return Function(function), (X, Y)


def divisions():
    def function(x, y, n, d):
        return (
            (x // y, x % y, x.fmod(y), (x * 1e20).fmod(7), x // 0.1, 1 / y, x**0.5, x**-0.5),
            (n // d, n % d, n.fmod(d), n.fmod(-3), n.div(d, rounding_mode="trunc"), x.round()),
            n.float().var(1, correction=7),
            n.scatter_reduce(1, COLUMNS, -COLUMNS, "mean"),
        )

    n = tensor([[7, -7, 6, -6, 0, 1], [-1, 5, 5, -9, 2, 2]])
    return Function(function), (X, Y, n, tensor([2, 2, -3, -3, 5, -4]))


def compared_constants():
    def function(x):
        tenth, two = torch.full((), 0.1), torch.full((3,), 2)
        few, half = tensor([-1.5, 0.1, 2]), torch.full((2,), 0.1, dtype=torch.bfloat16)
        tests = tenth < 0, tenth > 0, tenth == 0.1, two < 2.5, two == 2.0, two >= 1.5, half == 0.1
        tests += few <= 0, few != 2, few > 0.1, tenth < tensor(0), two > tenth
        return [test & (x > 0) for test in tests]

    return Function(function), (tensor([1.0]),)


def small_integers():
    def function(u, v, s, x):
        return (
            (u + v, u - v, u // v, u % v, u.fmod(v), u // 200, u % 7, u.abs(), ~u, u >> 1, s // 7),
            (u / v, u / 255, u * 0.5, u == 200, u > s, s > 200, u + s, u == x.long()),
            (u.sum(), u.prod(1), u.cumsum(1), u.sum(dtype=torch.uint8), u.max(), u.any(1)),
            (u.sort(), u.argmin(), u.scatter_reduce(1, COLUMNS, u, "amax")),
            (torch.cat([u[0], x.long()]), torch.where(x > 0, u, x.long()), x.byte()),
            functional.pad(u, (1, 1), value=222),
        )

    u = tensor([[0, 1, 127, 128, 200, 255], [255, 200, 3, 3, 129, 7]], dtype=torch.uint8)
    v = tensor([3, 200, 128, 2, 255, 9], dtype=torch.uint8)
    s = tensor([-128, 127, -1, 5, 100, -100], dtype=torch.int8)
    return Function(function), (u, v, s, tensor([-1, 25.5, 229.5, 255, 0, 300]))


def booleans():
    def function(b):
        added = b.scatter_add(1, COLUMNS, b)
        put = b.index_put((tensor([0, 0]),), b, accumulate=True)
        return b.sort(), b.max(1), b.cumsum(1), b + b[0], b > b[0], ~b, added, put

    return Function(function), (tensor([[1, 0, 1, 1, 0, 0], [0, 1, 1, 0, 1, 1]]).bool(),)


def bits_and_buckets():
    def function(n, count, u, x, y):
        edges = tensor([-1, 0.5, 1.5, 2])
        return (
            (n << count, n >> count, 1 << count, n.int() >> 40, u >> u, u << 1, u << u),
            (
                n ** count.clamp(max=63),
                2 ** count.clamp(0, 62),
                n.sign() ** (count + 1),
                n.sign() ** count,
            ),
            (x.hypot(y * 1e30), torch.cdist(x.nan_to_num(0, 9, -9), y.nan_to_num(0, 9, -9), p=1)),
            (torch.bucketize(x, edges), torch.bucketize(x, edges, right=True, out_int32=True)),
        )

    n, count = tensor([[-7], [-1], [0], [1], [3]]), tensor([-2, -1, 0, 1, 5, 63, 64, 70])
    return Function(function), (n, count, tensor([0, 1, 7, 8, 200], dtype=torch.uint8), X, Y)


def negative_indices():
    def function(x, i):
        return (
            (x[i], x[:, i.int()], x.take(i), x.index_fill(1, i, 5), x.scatter(-1, COLUMNS, 2)),
            (x.index_put((i[:3],), x[:3]), x.index_put((i, i), x[:, 0], accumulate=True)),
            (x.roll(-7, 1), x.roll(30), functional.pad(x, (-1, 2, 1, -2))),
        )

    return Function(function), (torch.randn(4, 6), tensor([-1, 2, -4, 2]))


def sums_of_bf16():
    def function(x, factors):
        zeros = torch.zeros_like(x, dtype=torch.int64)
        return (
            (x.cumsum(1), factors.cumprod(1), x.sum(1), x.mean(), x.var(1), (8 * x).softmax(1)),
            (x[:, :2].scatter_add(1, zeros, x), x.T[:2].index_add(0, zeros[0], x.T)),
        )

    x, factors = torch.rand(2, 1200) + 0.5, 1 + torch.randn(2, 600) / 100
    return Function(function), (x.bfloat16(), factors.bfloat16())


def sums_of_f16():
    def function(x):
        return (
            (x.mean(1), x.norm(dim=1), functional.normalize(x), functional.rms_norm(x, (1200,))),
            (functional.avg_pool2d(x[None, None], (2, 1200)), x / 1e5, (x / 1000) * 1e5),
        )

    return Function(function), ((200 * torch.rand(2, 1200)).half(),)


def indexed():
    """Each op has its own indices, into an axis of 6."""

    def function(x, put, fill, index, scatter, add, gather, select, embed, hot):
        return (
            x.index_put((tensor([1, 1]), put), x[0, :2]),
            x.index_fill(1, fill, 1),
            x[:, index],
            x.scatter(1, scatter[None], 1),
            x.index_add(1, add, x[:, :2]),
            x.gather(1, gather[None]),
            x.index_select(1, select),
            functional.embedding(embed, x.T),
            functional.one_hot(hot, 6),
        )

    return Function(function), (torch.randn(4, 6), *[tensor([5, 0])] * 9)


def asserting():
    def function(area):
        torch._assert_async((area >= 0).all(), "a negative area")
        return area.sqrt()

    return Function(function), (torch.ones(2),)
