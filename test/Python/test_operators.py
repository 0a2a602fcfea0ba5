"""The operators in torch.ops.flashrt, under each of PyTorch's tracers and transforms."""

import warnings
from functools import partial

import flashrt
import torch
from flashrt.torch import attention, attention_with_lse
from test_torch import Base, assert_same_function, formula, leaves
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

OPS = torch.ops.flashrt
STARTS = torch.tensor([0, 3, 3, 9])
PACKED = {"query_starts": STARTS, "key_starts": STARTS, "max_query_length": 6, "max_key_length": 6}
PAGED = {"page_table": torch.tensor([[1], [0]]), "key_lengths": torch.tensor([7, 4])}
DROPOUT = {"dropout": 0.25, "dropout_seed": torch.tensor([5, 1])}
DENSE_SHAPES = (2, 6, 5, 8), (2, 3, 7, 8), (2, 3, 7, 4)
PACKED_SHAPES = (10, 4, 8), (10, 2, 8), (10, 2, 4)


def causal(query, key, value, bias=None, sinks=None):
    return attention_with_lse(query, key, value, causal=True, bias=bias, sinks=sinks)


def loss_of(attend):
    return lambda *inputs: sum(result.sin().sum() for result in attend(*inputs))


def kernel_calls(function, *inputs):
    graph = make_fx(function)(*inputs).graph
    return sum(getattr(node.target, "namespace", None) == "flashrt" for node in graph.nodes)


def forms():
    """The arguments of one call of each kind."""
    bias, sinks = leaves((6, 1, 7), (6,))
    by_token = [x.transpose(1, 2) for x in leaves((2, 5, 6, 8), (2, 7, 3, 8), (2, 7, 3, 4))]
    yield "dense", leaves(*DENSE_SHAPES), {"causal": True, "window_left": 2, "scale": 0.5}
    yield "by token", [x.detach().requires_grad_() for x in by_token], DROPOUT
    yield "terms", leaves(*DENSE_SHAPES, dtype=torch.bfloat16), {"bias": bias, "sinks": sinks}
    yield "packed", leaves(*PACKED_SHAPES), PACKED | DROPOUT
    yield "paged", [torch.randn(shape) for shape in DENSE_SHAPES], PAGED


class Opcheck(Base):
    def check(self, op, inputs, options):
        """opcheck looks for tensors that need a gradient among the positional arguments."""
        names = [item.name for item in op.default._schema.arguments if not item.kwarg_only]
        tensors = [*inputs, *map(options.get, names[len(inputs) :])]
        settings = {name: item for name, item in options.items() if name not in names}
        torch.library.opcheck(op, tuple(tensors), settings)

    def test_every_form(self):
        for form, inputs, options in forms():
            with self.subTest(form):
                self.check(OPS.attention, inputs, options)
                if form == "paged":
                    continue
                inputs = [x.detach() for x in inputs]
                options = {n: x.detach() if torch.is_tensor(x) else x for n, x in options.items()}
                saved = OPS.attention(*inputs, **options)
                flags = {f"{name}_grad": name in options for name in ("bias", "sinks")}
                upstream = [torch.randn_like(result) for result in saved]
                self.check(OPS.attention_backward, [*upstream, *saved, *inputs], options | flags)
                if "dropout" in options:
                    self.check(OPS.attention_probabilities, inputs, options)

    def test_meta_tensors(self):
        qkv = [x.detach().to("meta").requires_grad_() for x in self.qkv]
        output = attention(*qkv)
        self.assertEqual((output.shape, output.device.type), ((2, 6, 5, 4), "meta"))
        self.assertEqual(torch.autograd.grad(output.sum(), qkv[1])[0].shape, qkv[1].shape)

    def test_fake_cuda_tensors(self):
        with FakeTensorMode():
            qkv = [torch.empty(shape, device="cuda") for shape in DENSE_SHAPES]
            saved = attention_with_lse(*qkv, dropout=0.5)
            gradients = OPS.attention_backward(*saved, *saved, *qkv)[:3]
            torch.set_autocast_enabled("cuda", True)  # torch.autocast would look for a card.
            self.addCleanup(torch.set_autocast_enabled, "cuda", False)
            self.assertEqual(attention(*qkv).dtype, torch.float16)
        self.assertTrue(all(x.is_cuda for x in (*saved, *gradients)))


class Tracing(Base):
    def other_inputs(self):
        return leaves((3, 6, 9, 8), (3, 3, 11, 8), (3, 3, 11, 4))

    def test_make_fx(self):
        for mode, inputs in [("real", leaves(*DENSE_SHAPES)), ("symbolic", self.other_inputs())]:
            traced = make_fx(lambda *qkv: causal(*qkv), tracing_mode=mode)(*self.qkv)
            assert_same_function(traced(*inputs), formula(*inputs), inputs)

    def test_jit_trace(self):
        with warnings.catch_warnings(action="ignore"):  # It is deprecated.
            traced = torch.jit.trace(causal, self.qkv)
        inputs = self.other_inputs()
        assert_close(traced(*inputs), formula(*inputs))

    def test_export(self):
        class Layer(torch.nn.Module):
            def forward(self, query, key, value):
                return attention_with_lse(query, key, value, window=(key.shape[2], 0))

        sizes = [{0: torch.export.Dim.DYNAMIC, 2: torch.export.Dim.DYNAMIC}] * 3
        for strict in (False, True):
            program = torch.export.export(
                Layer(), tuple(self.qkv), dynamic_shapes=sizes, strict=strict
            )
            layer, inputs = program.run_decompositions().module(), self.other_inputs()
            assert_same_function(layer(*inputs), formula(*inputs), inputs)
            assert_close(*(torch.func.grad(loss_of(f))(*inputs) for f in (layer, formula)))

    def test_inductor_compiles_once_for_all_sizes(self):
        def layer(attend, fused, bias, sinks):
            output, lse = attend(*(2 * fused).permute(2, 0, 3, 1, 4), bias, sinks)
            return output.transpose(1, 2).flatten(2), lse

        counter = CompileCounterWithBackend("inductor")
        compiled = torch.compile(
            partial(layer, causal), backend=counter, fullgraph=True, dynamic=True
        )
        for batch, length in [(2, 5), (6, 9)]:
            inputs = leaves((batch, length, 3, 4, 8), (length, length), (4,))
            assert_same_function(compiled(*inputs), layer(formula, *inputs), inputs, 1e-4)
        self.assertEqual(counter.frame_count, 1)

    def test_compiled_forms(self):
        def packed(*qkv):
            longest = STARTS.diff().max().item()
            bounds = {"max_query_length": longest, "max_key_length": longest}
            return attention(*qkv, **PACKED | bounds, scale=0.5, dropout=0.5)

        def paged(*qkv):
            with torch.no_grad():
                return attention(*qkv, **PAGED, causal=True, alignment="bottom_right")

        def recomputed(*qkv):
            return checkpoint(partial(attention, dropout=0.5), *qkv, use_reentrant=False)

        def autocast(*qkv):
            with torch.autocast("cpu"):
                return attention(*qkv, key_valid=torch.arange(7).numpy() < 4)

        def per_sample(*qkv):
            return torch.vmap(torch.func.grad(loss_of(causal)))(*(x.detach()[:, None] for x in qkv))

        for function in (packed, paged, recomputed, autocast, per_sample):
            with self.subTest(function.__name__):
                inputs = leaves(*PACKED_SHAPES) if function is packed else self.qkv
                results = []
                for run in (torch.compile(function, backend="aot_eager", fullgraph=True), function):
                    torch.manual_seed(1)
                    results.append([run(*inputs)])
                assert_close(*results)
                if results[1][0].requires_grad:
                    assert_same_function(*results, inputs)

    def test_symbolic_numbers(self):
        def scaled(query, key, value, cap):
            return attention_with_lse(
                query, key, value, causal=True, scale=key.shape[3] ** -0.5, cap=cap
            )

        compiled = torch.compile(scaled, backend="aot_eager", fullgraph=True, dynamic=True)
        with torch.no_grad():
            for cap in (2.0, 0.5):
                assert_close(compiled(*self.qkv, cap), formula(*self.qkv, cap=cap))

    def test_compiled_autograd(self):
        actual, expected = causal(*self.qkv), formula(*self.qkv)
        gradients = torch.autograd.grad(expected[0].sum(), self.qkv)
        with torch._dynamo.config.patch(compiled_autograd=True):
            torch.compile(lambda loss: loss.backward(), backend="eager")(actual[0].sum())
        assert_close([x.grad for x in self.qkv], gradients)

    def test_the_call_on_arrays_is_never_traced_as_a_constant(self):
        qkv = [x.detach() for x in self.qkv]
        with self.assertRaisesRegex(flashrt.UnsupportedError, "cannot be traced"):
            make_fx(lambda *x: flashrt.attention(*x))(*qkv)
        compiled = torch.compile(lambda *x: flashrt.attention(*x, causal=True), backend="eager")
        self.enterContext(warnings.catch_warnings(action="ignore"))  # Of each graph break.
        for factor in (1, 2):
            assert_close(compiled(factor * qkv[0], *qkv[1:]), formula(factor * qkv[0], *qkv[1:])[0])


class Transforms(Base):
    def check_vmap(self, function, inputs, dims):
        """Holds vmap to a loop over three samples."""
        samples = [
            function(
                *(
                    x if dim is None else x.select(dim, n)
                    for x, dim in zip(inputs, dims, strict=True)
                )
            )
            for n in range(3)
        ]
        expected = tuple(map(torch.stack, zip(*samples, strict=True)))
        assert_close(torch.vmap(function, dims)(*inputs), expected)

    def test_vmap_over_each_input(self):
        shapes = [*DENSE_SHAPES, (6, 1, 7), (6,)]
        gradients = [torch.func.grad(loss_of(causal), tuple(range(n))) for n in (3, 5)]
        for mapped in [{0}, {1, 2}, {3}, {4}, {0, 1, 2, 3, 4}]:
            with self.subTest(mapped):
                dims = tuple(-1 if n in mapped else None for n in range(5))
                inputs = [torch.randn(*s, *[3] * (n in mapped)) for n, s in enumerate(shapes)]
                for function in (causal, *gradients):
                    self.check_vmap(function, inputs, dims)

    def test_vmap_over_masks_is_one_call(self):
        def masked(query, valid, mask):
            return attention_with_lse(query, *self.qkv[1:], key_valid=valid, mask=mask)

        for mask, dim in [(torch.rand(3, 2, 1, 5, 7), 0), (torch.rand(5, 7), None)]:
            inputs = torch.randn(3, 2, 6, 5, 8), torch.rand(3, 7) < 0.7, mask < 0.7
            self.check_vmap(masked, inputs, (0, 0, dim))
            self.assertEqual(kernel_calls(torch.vmap(masked, (0, 0, dim)), *inputs), 1)

    def test_vmap_over_other_forms(self):
        for options, shapes in [
            (PACKED, PACKED_SHAPES),
            (PAGED, DENSE_SHAPES),
            (DROPOUT, DENSE_SHAPES),
        ]:
            inputs = [torch.randn(3, *shape) for shape in shapes]
            self.check_vmap(partial(attention_with_lse, **options), inputs, (0, 0, 0))

    def test_vmap_over_no_samples(self):
        output = torch.vmap(lambda sinks: attention(*self.qkv, sinks=sinks))(torch.empty(0, 6))
        self.assertEqual((output.shape, output.device.type), ((0, 2, 6, 5, 4), "cpu"))

    def test_vmap_decides_dropouts_randomness(self):
        twice = [x.expand(2, *x.shape) for x in self.qkv]
        dropped = partial(attention, dropout=0.5)
        self.assertTrue(torch.equal(*torch.vmap(dropped, randomness="same")(*twice)))
        self.assertFalse(torch.equal(*torch.vmap(dropped, randomness="different")(*twice)))
        with self.assertRaisesRegex(RuntimeError, "randomness"):
            torch.vmap(dropped)(*twice)

    def test_against_the_formula(self):
        inputs = [*self.qkv, *leaves((5, 7), (6,))]
        everything = tuple(range(5))

        def nested(attend):
            def doubled(x):
                return torch.stack([x, 2 * x])

            mapped = torch.vmap(torch.vmap(attend, (0, None, None)), (None, 0, None))
            return lambda q, k, v, *_: mapped(doubled(q), doubled(k), v)

        for name, transform in {
            "grad": lambda f: torch.func.grad(loss_of(f), everything),
            "jacrev": lambda f: torch.func.jacrev(lambda *x: f(*x)[0].sum((0, 1, 3)), everything),
            "grad of vmap of vmap": lambda f: torch.func.grad(loss_of(nested(f)), (0, 1, 2)),
            "functionalize": torch.func.functionalize,
        }.items():
            with self.subTest(name):
                assert_close(
                    *(transform(f)(*inputs) for f in (causal, formula)), atol=1e-4, rtol=1e-4
                )

    def test_vectorised_jacobian(self):
        def jacobian(attend):
            def rows(*qkv):
                return attend(*qkv)[0].sum((0, 1, 3))

            return torch.autograd.functional.jacobian(rows, tuple(self.qkv), vectorize=True)

        assert_close(jacobian(causal), jacobian(formula))

    def test_other_derivatives_raise(self):
        query, key, value = (x.detach() for x in self.qkv)
        ones, functional, func = torch.ones_like(query), torch.autograd.functional, torch.func

        def total(x):  # Linear in the output, so its gradient depends on x through attention alone.
            return OPS.attention(x, key, value)[0].sum()

        def penalised():
            (gradient,) = torch.autograd.grad(total(self.qkv[0]), self.qkv[0], create_graph=True)
            (gradient.square().sum() + self.qkv[0].sum()).backward()

        def dual(attend):
            with forward_ad.dual_level():
                attend(forward_ad.make_dual(query, ones), key, value)

        for message, attempt in [
            ("second", penalised),
            ("second", lambda: functional.hvp(total, query, ones)),
            ("second", lambda: functional.jvp(total, query, ones)),
            ("second", lambda: func.grad(lambda x: func.grad(total)(x).sum())(query)),
            ("forward-mode", lambda: func.jvp(total, (query,), (ones,))),
            ("forward-mode", lambda: func.jvp(func.grad(total), (query,), (ones,))),
            ("forward-mode", lambda: func.jacfwd(total)(query)),
            ("forward-mode", lambda: dual(attention)),
            ("forward-mode", lambda: dual(flashrt.attention)),
        ]:
            with self.assertRaisesRegex(flashrt.UnsupportedError, f"no {message} derivative"):
                attempt()

    def test_gradients_that_no_kernel_computes(self):
        for name, item in [("slopes", torch.rand(6)), ("scale", torch.tensor(0.5))]:

            def total(x, name=name):
                return attention(*self.qkv, **{name: x}).sum()

            for attempt in (torch.func.grad(total), lambda x, f=total: f(x.requires_grad_())):
                with self.assertRaisesRegex(
                    flashrt.UnsupportedError, f"{name} requires a gradient"
                ):
                    attempt(item)
