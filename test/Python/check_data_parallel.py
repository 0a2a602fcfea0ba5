"""A model compiled with the flash backend trains under DDP and FSDP2 as plain PyTorch does on one rank.

Each rank runs Inductor and a C++ compiler, which takes too long for CI. With the package installed:

    GLOO_SOCKET_IFNAME=lo torchrun --nproc-per-node 2 --master-addr 127.0.0.1 --master-port 29517 \
        test/Python/check_data_parallel.py
"""

import copy
import unittest
from collections import Counter
from unittest import mock

import torch
import torch.distributed as dist
from flashrt import _library
from flashrt.torch.compile import backend
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

LAYERS, STEPS = 2, 2
WIDTH = 512  # The smaller weight of a block fills a bucket of 1 MiB.


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        later = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
        weights = (q @ k.mT / 8).masked_fill(later, -torch.inf).softmax(-1)
        return x + self.out((weights @ v).transpose(1, 2).flatten(2))


class Model(nn.ModuleList):
    """Dynamo would compile each block of an nn.Sequential apart."""

    def forward(self, x):
        for block in self:
            x = block(x)
        return x


class DataParallel(unittest.TestCase):
    def setUp(self):
        torch.compiler.reset()
        torch.manual_seed(0)
        self.model = Model(Block() for _ in range(LAYERS))
        self.plain = copy.deepcopy(self.model)
        self.mesh = init_device_mesh("cpu", (dist.get_world_size(),))

    def check(self, trained):
        optimisers = [torch.optim.SGD(x.parameters(), 0.1) for x in (trained, self.plain)]
        with mock.patch.object(_library, "call", wraps=_library.call) as spy:
            for _ in range(STEPS):
                batches = torch.randn(dist.get_world_size(), 2, 16, WIDTH)
                trained(batches[dist.get_rank()]).square().mean().backward()
                self.plain(batches.flatten(0, 1)).square().mean().backward()
                found = [x.grad for x in self.model.parameters()]
                found = [x.full_tensor() if isinstance(x, DTensor) else x for x in found]
                assert_close(found, [x.grad for x in self.plain.parameters()])
                for optimiser in optimisers:
                    optimiser.step()
                    optimiser.zero_grad()
        calls = Counter(call.args[0] for call in spy.call_args_list)
        for name in ("forward", "backward"):
            self.assertEqual(calls[f"flashrt_attention_{name}"], LAYERS * STEPS, name)

    def shard(self):
        for module in (*self.model, self.model):
            fully_shard(module, mesh=self.mesh)

    def test_ddp_with_one_graph(self):
        with torch._dynamo.config.patch(optimize_ddp=False):
            self.check(torch.compile(DistributedDataParallel(self.model), backend=backend))

    def test_ddp_with_a_graph_for_each_bucket(self):
        wrapped = DistributedDataParallel(self.model, bucket_cap_mb=1)
        graphs = []

        def counted(module, inputs):
            graphs.append(module)
            return backend(module, inputs)

        self.check(torch.compile(wrapped, backend=counted))
        self.assertGreater(len(graphs), LAYERS)

    def test_fsdp_of_compiled_blocks(self):
        for block in self.model:
            block.compile(backend=backend)
        self.shard()
        self.check(self.model)

    def test_fsdp_compiled_whole(self):
        self.shard()
        self.check(torch.compile(self.model, backend=backend))


if __name__ == "__main__":
    dist.init_process_group("gloo")
    passed = unittest.main(exit=False).result.wasSuccessful()
    dist.destroy_process_group()
    raise SystemExit(not passed)
