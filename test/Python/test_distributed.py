"""DTensors on meshes of 2, 3 and 4 ranks give one rank's results. The ranks talk over loopback.

The class `OnRanks` is what each of four ranks runs. This runs it under torchrun instead:

    torchrun --nproc-per-node 4 --master-addr 127.0.0.1 --master-port 29517 test_distributed.py
"""

import copy
import io
import itertools
import multiprocessing
import os
import random
import re
import runpy
import sys
import tempfile
import unittest
from datetime import timedelta
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from flashrt import flash_attn
from flashrt.torch import attention, attention_with_lse
from flashrt.torch._distributed import shares
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM

LLAMA = Path(__file__).resolve().parents[2] / "examples/long-sequence/llama.py"
CASES = int(os.environ.get("FLASH_TEST_CASES", "12"))  # For each mesh.
MESHES = {}


def meshes(*names):
    """Those that this rank is in."""
    chosen = [MESHES[name] for name in names or MESHES]
    return [mesh for mesh in chosen if mesh.get_coordinate() is not None]


def spread(whole, mesh, *placements):
    tensor = distribute_tensor(whole.detach(), mesh, placements, src_data_rank=None)
    return tensor.requires_grad_(whole.requires_grad)


def whole_of(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def inputs(heads=4, kv_heads=2, batch=2, tokens=11):
    counts = (heads, kv_heads, kv_heads)
    return [torch.randn(batch, count, tokens, 8, requires_grad=True) for count in counts]


def random_call(pick):
    """The tensors and the settings of a dense or packed call."""
    heads, kv_heads = pick((1, 1), (2, 1), (4, 4), (4, 2), (6, 2), (8, 4), (12, 3), (14, 2), (5, 5))
    batch, queries, keys = pick(1, 2, 5), pick(2, 9, 12), pick(3, 9, 12)
    settings = {"causal": pick(False, True), "dropout": pick(0.0, 0.3), "first_head": pick(0, 2)}
    tensors = {"dropout_seed": torch.tensor([3, 4])}
    packed, by_token = pick(False, False, True), pick(False, True)
    for name, count, length in [
        ("query", heads, queries),
        ("key", kv_heads, keys),
        ("value", kv_heads, keys),
    ]:
        tokens = torch.randn(batch, length, count, 4 if name == "value" else 8)
        dense = tokens.transpose(1, 2) if by_token else tokens.transpose(1, 2).contiguous()
        tensors[name] = (tokens.flatten(0, 1) if packed else dense).requires_grad_()
        if packed and name != "value":
            tensors[f"{name}_starts"] = (torch.arange(batch + 1) * length - 1).clamp(min=0)
            settings[f"max_{name}_length"] = length
    shape = pick(1, batch), pick(1, heads), pick(1, queries), keys
    extras = {
        "bias": torch.randn(shape[pick(0, 0, 1, 2) :], requires_grad=True),
        "sinks": torch.randn(heads, requires_grad=True),
        "slopes": torch.rand(shape[:2]),
        "mask": torch.rand(shape) < 0.8,
        "key_valid": torch.rand(batch, keys) < 0.8,
        "offsets": torch.arange(batch),
    }
    return tensors | {name: x for name, x in extras.items() if pick(False, False, True)}, settings


class Traffic(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.sizes = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented  # It comes back as operations on the shards.
        if re.search(r"::.*(all_?(to|gather|reduce)|scatter_tensor|broadcast$)", op.name()):
            self.sizes.append(args[0].numel())
        return op(*args, **kwargs or {})


class OnRanks:
    def setUp(self):
        torch.manual_seed(0)

    def check(self, function, wholes, shards, compiled=None):
        """Both are dictionaries of the function's tensors."""
        expected, actual = function(**wholes), (compiled or function)(**shards)
        weights = [torch.randn_like(result) for result in expected]
        names = [name for name, tensor in wholes.items() if tensor.requires_grad]
        wanted = torch.autograd.grad(expected, [wholes[name] for name in names], weights)
        pairs = zip(weights, actual, strict=True)
        weights = [spread(weight, x.device_mesh, *x.placements) for weight, x in pairs]
        found = torch.autograd.grad(actual, [shards[name] for name in names], weights)
        assert_close(
            [*map(whole_of, (*actual, *found))], [*expected, *wanted], atol=2e-5, rtol=2e-5
        )
        for name, gradient in zip(names, found, strict=True):
            self.assertEqual(*(getattr(x, "placements", None) for x in (gradient, shards[name])))
        return actual

    def test_random_calls_and_placements(self):
        for mesh, seed in itertools.product(meshes(), range(CASES)):
            seed += 1000 * mesh.size() * mesh.ndim
            torch.manual_seed(seed)
            choice = random.Random(seed).choice

            def pick(*choices, choice=choice):
                return choice(choices)

            wholes, settings = random_call(pick)
            axes = (0, 1, 2, 2) if wholes["query"].ndim == 4 else (0, 0, 1)
            usual = [pick(*map(Shard, axes), Replicate()) for _ in range(mesh.ndim)]
            shards = {}
            for name, whole in wholes.items():
                any_at_all = [pick(*map(Shard, range(whole.ndim)), Replicate()) for _ in usual]
                if name == "query" or (whole.ndim == wholes["query"].ndim and pick(0, 1, 1, 1)):
                    shards[name] = spread(whole, mesh, *usual)
                else:
                    shards[name] = pick(whole, spread(whole, mesh, *any_at_all))

            def call(settings=settings, **tensors):
                return torch.ops.flashrt.attention(**tensors, **settings)

            with self.subTest(seed=seed):
                output, _ = self.check(call, wholes, shards)
                self.assertEqual(list(output.placements), usual)
                self.assertEqual(output.stride(), call(**wholes)[0].stride())

    def test_traffic(self):
        """Elements that a rank sends, itself included, forward and backward."""
        for dim, expected in [(0, []), (1, []), (2, [4 * 8 * 3 * 8] * 2 + [4 * 4 * 3 * 8] * 2)]:
            qkv = [spread(x, MESHES[4], Shard(dim)) for x in inputs(8, 4, batch=4, tokens=12)]
            with Traffic() as traffic:
                torch.autograd.grad(attention(*qkv, causal=True).to_local().sum(), qkv)
            small = [4 * 2 * 12, 2] if expected else []  # `lse`, and the check of shapes.
            self.assertEqual(sorted(traffic.sizes), sorted(2 * expected + small))

    def test_dropout_takes_the_first_ranks_seed(self):
        qkv = inputs()
        torch.manual_seed(0)
        expected = attention(*qkv, dropout=0.5)
        for mesh, placement in itertools.product(meshes(3, 4), (Shard(0), Shard(2), Replicate())):
            torch.manual_seed(dist.get_rank())
            actual = attention(*(spread(x, mesh, placement) for x in qkv), dropout=0.5)
            assert_close(actual.full_tensor(), expected)

    def test_paged_in_inference_mode(self):
        pages = {"page_table": torch.tensor([[1], [0]]), "key_lengths": torch.tensor([11, 4])}
        query, *pools = (x.detach() for x in inputs(6, 2))
        with torch.inference_mode():
            for mesh, dim in itertools.product(meshes(2, 4), range(3)):
                shards = [spread(x, mesh, Shard(1)) for x in pools]
                actual = attention(spread(query, mesh, Shard(dim)), *shards, **pages)
                assert_close(actual.full_tensor(), attention(query, *pools, **pages))

    def test_a_partial_query(self):
        query, key, value = (x.detach() for x in inputs())
        terms = DTensor.from_local(query / 4, MESHES[4], [Partial()])
        assert_close(attention(terms, key, value).full_tensor(), attention(query, key, value))

    def test_the_other_operators(self):
        qkv, ops = [x.detach() for x in inputs()], torch.ops.flashrt
        wholes = [*(2 * attention_with_lse(*qkv)), *qkv]
        shards = [spread(x, MESHES[4], Shard(2)) for x in wholes]
        found = ops.attention_backward(*shards)
        assert_close([*map(whole_of, found)], ops.attention_backward(*wholes))
        self.assertEqual([x.placements for x in found[:3]], [(Shard(2),)] * 3)
        probabilities = torch.empty(2, 4, 11, 11)
        attention(*shards[4:], probabilities=probabilities)
        assert_close(probabilities, ops.attention_probabilities(*qkv))

    def test_flash_attn(self):
        def dense(q, k, v):
            return flash_attn.flash_attn_func(q, k, v, causal=True, return_attn_probs=True)[:2]

        def varlen(q, k, v):
            starts = torch.tensor([0, 3, 11])
            return [flash_attn.flash_attn_varlen_func(q, k, v, starts, starts, 8, 8, causal=True)]

        for function, batch in [(dense, [2]), (varlen, [])]:
            wholes = {name: torch.randn(*batch, 11, 2, 8, requires_grad=True) for name in "qkv"}
            shards = {name: spread(x, MESHES[4], Shard(len(batch))) for name, x in wholes.items()}
            self.check(function, wholes, shards)

    def test_compiled(self):
        def layer(q, k, v):
            return attention_with_lse(2 * q, k, v, causal=True)

        for mesh in meshes(2):
            wholes = dict(zip("qkv", inputs(6, 3), strict=True))
            shards = {name: spread(x, mesh, Shard(2)) for name, x in wholes.items()}
            compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
            self.check(layer, wholes, shards, compiled)

    def test_llama(self):
        example = runpy.run_path(str(LLAMA))
        sizes = {"hidden_size": 48, "num_attention_heads": 6, "intermediate_size": 32}
        config = example["CONFIG"](**sizes, initializer_range=0.2)
        eager = AutoModelForCausalLM.from_config(copy.deepcopy(config), attn_implementation="eager")
        sliced = AutoModelForCausalLM.from_config(config, attn_implementation="sliced")
        sliced.load_state_dict(eager.state_dict())
        text = torch.randint(config.vocab_size, (1, 38))
        loss = eager(text, labels=text).loss
        expected = [loss, *torch.autograd.grad(loss, eager.parameters())]
        for mesh in meshes(2, 3, 4):
            loss = example["step"](sliced, text, mesh)
            assert_close([loss, *(x.grad for x in sliced.parameters())], expected)

    def test_bad_input(self):
        mesh, (query, key, value) = MESHES[4], inputs(batch=4)
        uneven = torch.randn(4, 2, 3 + (dist.get_rank() == 2), 8)
        misshapen = {"shape": key.shape, "stride": key.stride()}
        backwards = DeviceMesh("cpu", [3, 2, 1, 0])
        for dim, change, message in [
            (0, {"key": key[:1]}, "key must have 4 sequences, but is [1, 2, 11, 8]"),
            (1, {"sinks": torch.ones(2)}, "sinks must have 4 heads, but is [2]"),
            (1, {"key": torch.randn(4, 3, 11, 8)}, "cannot share 3 KV heads evenly among 4"),
            (2, {"value": value[0]}, "value must have 4 axes"),
            (2, {"key": DTensor.from_local(uneven, mesh, [Shard(2)])}, "the ranks disagree"),
            (
                0,
                {"key": DTensor.from_local(key, mesh, [Shard(0)], **misshapen)},
                "holds 4 of the 4",
            ),
            (0, {"key": spread(key, MESHES["2x2"], Shard(0), Shard(1))}, "key is on DeviceMesh"),
            (2, {"query": spread(query, backwards, Shard(2))}, "the ranks must ascend"),
        ]:
            given = {"query": spread(query, mesh, Shard(dim)), "key": key, "value": value} | change
            with self.subTest(message), self.assertRaisesRegex(Exception, re.escape(message)):
                attention(**given)


def run_tests():
    grids = {2: [0, 1], 3: [0, 1, 2], 4: [0, 1, 2, 3], "2x2": [[0, 1], [2, 3]]}
    MESHES.update({name: DeviceMesh("cpu", grid) for name, grid in grids.items()})
    tests = unittest.defaultTestLoader.loadTestsFromTestCase(
        type("OnRanks", (OnRanks, unittest.TestCase), {})
    )
    # After a failure the ranks are out of step.
    result = unittest.TextTestRunner(log := io.StringIO(), failfast=True).run(tests)
    assert result.wasSuccessful(), log.getvalue()
    dist.barrier()
    return log.getvalue()


def fail_on_one_rank():
    """Rank 1 has a bad table, which it finds between two exchanges. Rank 0 is left waiting."""
    tokens = spread(torch.randn(8, 2, 8), DeviceMesh("cpu", [0, 1]), Shard(0))
    starts = torch.tensor([0, 8 + dist.get_rank()])
    try:
        attention(tokens, tokens, tokens, query_starts=starts, key_starts=starts)
    except RuntimeError:  # Rank 0 may lose its peer before the launcher ends it.
        assert dist.get_rank() == 0


def as_rank(rank, ranks, store, function):
    torch.set_num_threads(1)
    place = {"init_method": f"file://{store}", "rank": rank, "world_size": ranks}
    dist.init_process_group("gloo", **place, timeout=timedelta(minutes=5))
    function()
    dist.destroy_process_group()


def launch(ranks, function):
    """One server imports PyTorch, and forks the ranks."""
    multiprocessing.set_forkserver_preload(
        ["flashrt.torch", "transformers.models.llama.modeling_llama"]
    )
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo"),
    ):
        arguments = (ranks, Path(folder, "store"), function)
        torch.multiprocessing.start_processes(as_rank, arguments, ranks, start_method="forkserver")


class Launches(unittest.TestCase):
    def test_four_ranks(self):
        launch(4, run_tests)

    def test_a_failure_on_one_rank_ends_the_job(self):
        with self.assertRaisesRegex(torch.multiprocessing.ProcessRaisedException, "sequence 0"):
            launch(2, fail_on_one_rank)


class Shares(unittest.TestCase):
    def test_key_heads_are_those_of_the_pass(self):
        """The examples of docs/sequence-parallel.md."""
        for heads, kv_heads, ranks, most in [
            (14, 2, 4, 1),
            (28, 4, 6, 2),
            (32, 8, 3, 4),
            (64, 8, 64, 1),
        ]:
            group = heads // kv_heads
            dealt = shares.deal(shares.Span(0, heads), group, ranks)
            self.assertEqual(max(shares.key_heads(share, group).size for share in dealt), most)

    def test_every_head_is_computed_once(self):
        for kv_heads, group, ranks in itertools.product(range(1, 9), repeat=3):
            dealt = shares.deal(shares.Span(0, kv_heads * group), group, ranks)
            self.assertEqual(max(share.size for share in dealt), -(-kv_heads * group // ranks))
            found = []
            for run in (run for share in dealt for run in shares.runs(share, group)):
                keys = shares.key_heads(run, group)
                found += [keys.start + n // (run.size // keys.size) for n in range(run.size)]
            self.assertEqual(found, [head // group for head in range(kv_heads * group)])


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo")
    print(run_tests(), file=sys.stderr)
    dist.destroy_process_group()
