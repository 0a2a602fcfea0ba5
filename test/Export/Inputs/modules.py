"""Factories for flash-export: each returns a module and its inputs."""

import torch
from torch import nn


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def scans():
    def function(x, n):
        return x.cumsum(0), x.cumsum(1), x.cumprod(2), n.cumsum(-1), x[:, :1].cumsum(1), x

    return Function(function), (torch.randn(3, 5, 4), torch.randint(9, (2, 7)))


def dynamic_scan():
    axes = dict.fromkeys([0, 1], torch.export.Dim.DYNAMIC)
    return Function(lambda x: x.cumsum(1)), (torch.randn(3, 5),), ((axes,),)


def dynamic_views():
    def function(x):
        batch, _, length, _ = x.shape
        shapes = (-1, 6), (-1,), (2, -1, 3), (-1, 2, 6), (batch * 2, length, 6), (batch, -1)
        return tuple(x.reshape(shape).softmax(-1) for shape in shapes)

    axes = dict.fromkeys([0, 2], torch.export.Dim.DYNAMIC)
    return Function(function), (torch.randn(3, 2, 5, 6),), ((axes,),)


def gelus():
    def function(x):
        return nn.functional.gelu(x), nn.functional.gelu(x, approximate="tanh")

    return Function(function), (torch.linspace(-2, 2, 41),)


def scatters():
    def function(x, source, index, rows):
        repeated = index // 2
        return (
            x.scatter(1, index, source),
            x.scatter_add(1, repeated, source),
            x.scatter_reduce(1, repeated, source, "amax"),
            x.index_put((rows,), x[:3] * 2, accumulate=True),
            x.index_copy(0, rows[:2], x[2:]),
            x,
        )

    index = torch.stack([torch.randperm(6)[:3] for _ in range(4)])
    return Function(function), (
        torch.randn(4, 6),
        torch.randn(4, 3),
        index,
        torch.tensor([3, 0, 3]),
    )


def sorts():
    def function(x, ties):
        return x.sort(0), x.sort(1, descending=True), x.topk(2), x.kthvalue(3), ties.sort()[0], x

    return Function(function), (torch.randn(4, 7), torch.randint(3, (2, 9)))


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(13, 6)
        self.head = nn.Linear(6, 13, bias=False)
        self.head.weight = self.embedding.weight
        self.register_buffer("gain", torch.randn(6, 2)[:, 0], persistent=False)
        self.register_buffer("keep", torch.arange(13) % 3 > 0)

    def forward(self, tokens):
        return torch.where(self.keep, self.head(self.embedding(tokens) * self.gain), 0)


def stateful():
    return Stateful(), (torch.randint(13, (2, 5)),)


def random_numbers():
    return Function(lambda x: x + torch.rand_like(x)), (torch.ones(4),)


def branch_on_data():
    return Function(lambda x: x + 1 if x.sum() > 0 else x), (torch.ones(4),)


def module_alone():
    return nn.Identity()


def changes_its_input():
    return Function(lambda x: x.mul_(2) + 1), (torch.randn(3),)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        return x * self.calls.add_(1)


def changes_a_buffer():
    return Counter(), (torch.randn(3),)


def unknown_op():
    return Function(lambda x: x.cummax(0)), (torch.randn(3),)


def unknown_use():
    return Function(lambda x: x.view(torch.int32)), (torch.randn(3),)


def twice_and_with_other_results():
    x = torch.randn(2)
    return Function(lambda x, y: {"size": 2, "none": None, "difference": x - y}), (x, x)


def in_training_mode():
    return nn.Sequential(nn.BatchNorm1d(3), nn.Dropout()), (torch.randn(4, 3),)


class Encoder(nn.TransformerEncoder):
    def forward(self, x, padding):
        return super().forward(x, src_key_padding_mask=padding)


def fast_path():
    layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
    return Encoder(layer, 1), (torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]]))


class Listed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.token = torch.nn.Parameter(torch.randn(1, 4))
        self.register_buffer("order", torch.tensor([2, 0, 1]))

    def forward(self, x):
        return torch.cat([self.token, x])[self.order], self.token


def weights_in_lists():
    return Listed(), (torch.randn(2, 4),)


class Rotary(torch.nn.Module):
    """As in Meta's Llama, whose table is a complex buffer."""

    def __init__(self):
        super().__init__()
        self.register_buffer("turns", torch.polar(torch.ones(16, 4), torch.randn(16, 4)))

    def forward(self, x):
        pairs = torch.view_as_complex(x.reshape(*x.shape[:-1], -1, 2))
        turned = pairs * self.turns[: x.shape[1]].view(1, -1, 4)
        back = turned * torch.exp(1j * x[..., :4]).conj() * 0.5 + pairs
        return torch.view_as_real(turned).flatten(2), back.imag - back.real


def complex_rotation():
    return Rotary(), (torch.randn(2, 5, 8),), ({1: torch.export.Dim("length", max=15)},)


def complex_result():
    return Function(lambda x: torch.polar(x, x)), (torch.randn(3),)


def complex_transform():
    return Function(lambda x: torch.fft.fft(x).real), (torch.randn(4),)


def nested_branch():
    return torch.nn.Sequential(torch.nn.Identity(), branch_on_data()[0]), branch_on_data()[1]


def large_weights():
    class Tied(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding, self.head = nn.Embedding(9001, 33), nn.Linear(33, 9001, bias=False)
            self.head.weight = self.embedding.weight
            self.gain_1, self.unused = nn.Parameter(torch.rand(33)), nn.Parameter(torch.rand(99))
            self.register_buffer("causal", torch.ones(7, 7).tril().bool())

        def forward(self, tokens):
            x = self.embedding(tokens) * self.gain_1
            return self.head((x @ x.mT).where(self.causal, -torch.inf).softmax(-1) @ x)

    return Tied(), (torch.randint(9001, (2, 7)),)


def boolean_indices():
    def function(x):
        return x[x > 0], x[x > 99], x[x[..., 0] > 0], x[:, x[0] < 0], x.masked_select(x[0, 0] > 0)

    return Function(function), (torch.randn(3, 4, 5),)


def flex():
    """One mask is made in the graph, one beforehand, and one from lists of blocks alone."""
    from torch.nn.attention import flex_attention as flex

    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Parameter(torch.randn(4, 9))
            self.prefix = flex.create_block_mask(
                lambda b, h, i, j: (j <= i) | (j < 5), None, None, 37, 37, "cpu", BLOCK_SIZE=8
            )
            counts, numbers = torch.tensor([[[1, 0, 2]]]), torch.tensor([[[[2, 0, 1]] * 3]])
            self.blocks = flex.BlockMask.from_kv_blocks(
                counts.int(), numbers.int(), BLOCK_SIZE=16, seq_lengths=(37, 37)
            )

        def forward(self, q, k, documents):
            def score(s, b, h, i, j):
                return s.tanh() + self.table[h][(j - i).clamp(-4, 4) + 4]

            def visible(b, h, i, j):
                return (documents[b, i] == documents[b, j]) & (j < i)

            own = flex.create_block_mask(visible, 2, None, 37, 37, "cpu")
            wanted = flex.AuxRequest(lse=True)
            y, extra = flex.flex_attention(q, k, k, score, own, enable_gqa=True, return_aux=wanted)
            z = flex.flex_attention(q, y, -q, None, self.prefix)
            return y, extra.lse, z, flex.flex_attention(z, q, y, None, self.blocks, 0.1)

    return Layers(), (torch.randn(2, 4, 37, 8), torch.randn(2, 2, 37, 8), torch.randint(3, (2, 37)))
