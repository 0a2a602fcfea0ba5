"""Times a training step of a small Llama on one long sequence, of which each rank has a slice.

torchrun --nproc-per-node 2 examples/long-sequence/llama.py --tokens 8192
"""

import argparse
import functools
import statistics
import time
from typing import Any

import flashrt.torch
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from transformers import AttentionInterface, AutoModelForCausalLM, LlamaConfig

CONFIG = functools.partial(
    LlamaConfig,
    vocab_size=256,
    hidden_size=256,
    intermediate_size=688,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    use_cache=False,
)


def attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    scaling: float,
    sequence: DTensor,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """The model works on plain slices. Only attention is told that they are parts of a whole."""

    def shard(part: torch.Tensor) -> DTensor:
        batch, heads, _, width = part.shape
        whole = torch.empty(batch, sequence.shape[1], heads, width, device="meta").transpose(1, 2)
        mesh = sequence.device_mesh
        return DTensor.from_local(part, mesh, [Shard(2)], shape=whole.shape, stride=whole.stride())

    output = flashrt.torch.attention(*map(shard, (query, key, value)), causal=True, scale=scaling)
    return output.to_local().transpose(1, 2), None


AttentionInterface.register("sliced", attend)


def step(model: torch.nn.Module, text: torch.Tensor, mesh: DeviceMesh) -> torch.Tensor:
    """Gives the loss of predicting each token of [1, length], and leaves its gradients."""
    positions = torch.arange(text.shape[1] - 1, device=text.device)[None]
    tokens, labels, positions = (
        distribute_tensor(whole, mesh, [Shard(1)], src_data_rank=None)
        for whole in (text[:, :-1], text[:, 1:], positions)
    )
    model.zero_grad()
    logits = model(tokens.to_local(), position_ids=positions.to_local(), sequence=tokens).logits
    loss = torch.nn.functional.cross_entropy(logits[0], labels.to_local()[0], reduction="sum")
    loss = loss / labels.numel()
    loss.backward()
    for part in (loss.detach(), *(parameter.grad for parameter in model.parameters())):
        dist.all_reduce(part, group=mesh.get_group())
    return loss.detach()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=8192)
    parser.add_argument("--steps", type=int, default=3, help="to time, after one that is not")
    parser.add_argument("--threads", type=int, default=1, help="of each rank")
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(CONFIG(), attn_implementation="sliced")
    text = torch.randint(model.config.vocab_size, (1, args.tokens + 1))
    times = []
    for _ in range(1 + args.steps):
        start = time.perf_counter()
        loss = step(model, text, mesh)
        times.append(time.perf_counter() - start)
    if dist.get_rank() == 0:
        print(f"ranks {mesh.size()}, loss {loss:.6f}, {statistics.median(times[1:]):.3f} s a step")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
