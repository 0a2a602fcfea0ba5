"""The problems that tools/gpu_timing.py times, as libflashrt and as each peer runs them.

Shapes follow the FlashAttention papers: 16,384 tokens in all, and heads that together are 2,048 wide.
Only visible scores count. A product is two operations, and the backward pass is five matrix products
to the forward pass's two, however many a kernel computes. Decoding counts the bytes of K and V.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import flashrt
import torch
from flashrt.torch.compile import backend
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention

Attention = Callable[[], Sequence[torch.Tensor]]
BACKENDS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}
PAGE = 16


@dataclasses.dataclass(frozen=True)
class Case:
    kind: str  # forward, backward, padding, documents, functions, decode or paged
    width: int = 128
    length: int = 4096
    causal: bool = False
    dtype: torch.dtype = torch.float16
    tokens: int = 16384
    hidden: int = 2048
    flex: bool = False  # Whether the peer is FlexAttention, which takes seconds to compile.

    @property
    def decodes(self) -> bool:
        return self.kind in ("decode", "paged")

    def __str__(self) -> str:
        dtype = str(self.dtype).removeprefix("torch.")
        notes = ", causal" * self.causal + ", beside FlexAttention" * self.flex
        return f"{self.kind}, {dtype}, width {self.width}, {self.length}{notes}"


def cases(tiny: bool, functions: bool = True) -> Iterator[Case]:
    """First what the aims speak of, then one of each other kind, then FlexAttention, then the sweep.

    Only the compiler can make `functions`.
    """
    first = [Case("forward", length=16384), Case("forward", causal=True)]
    first += [Case("backward", causal=True), Case("decode"), Case("paged")]
    first += [Case("forward", dtype=torch.bfloat16), Case("forward", dtype=torch.float32)]
    masked = [Case("padding"), Case("documents", causal=True), *[Case("functions")] * functions]
    first += masked
    rivalled = [*masked, Case("forward", causal=True), Case("decode")]
    first += [dataclasses.replace(case, flex=True) for case in rivalled]
    if tiny:
        yield from (dataclasses.replace(case, length=128, tokens=256, hidden=512) for case in first)
        return
    sweep = [
        Case(kind, width, length, causal)
        for length in (4096, 16384, 1024)
        for kind in ("forward", "backward")
        for width in (128, 64, 256)
        for causal in (False, True)
    ]
    yield from dict.fromkeys(first + sweep)


def kernels_for(case: Case, hopper: Sequence[str] | None) -> list[str]:
    """Values of FLASHRT_CUDA_KERNEL. `hopper` lists candidates, or is None to leave Hopper out."""
    if hopper is None or case.decodes or case.kind == "backward" or case.dtype == torch.float32:
        return [""]
    return ["", "hopper", *(name for name in hopper if name.startswith(f"hopper_{case.width}_"))]


class Problem:
    def __init__(self, case: Case, device: str) -> None:
        self.case, self.device = case, device
        batch, heads = case.tokens // case.length, case.hidden // case.width
        queries, kv_heads = case.length, heads
        if case.decodes:  # The cache must be far larger than L2.
            batch, queries, kv_heads = 16 * batch, 1, heads // 4

        def noise(tokens: int, heads: int) -> torch.Tensor:
            shape = (batch, tokens, heads, case.width)
            return torch.randn(shape, device=device, dtype=case.dtype).transpose(1, 2)

        self.inputs = [noise(queries, heads), *(noise(case.length, kv_heads) for _ in "kv")]
        self.operands = list(self.inputs)
        self.options: dict[str, Any] = {"causal": case.causal}
        self.visible: Callable[..., torch.Tensor] | None = None
        self.term: Callable[..., torch.Tensor] | None = None
        share = self._add_mask(batch) * (0.5 if case.causal else 1)
        self.unit, self.work = "TFLOP/s", 4 * self.inputs[0].numel() * case.length * share / 1e12
        if case.decodes:
            self.unit, self.work = "GB/s", 2 * self.inputs[1].nbytes / 1e9
        if case.kind == "paged":
            self._deal_pages(batch)
        if case.kind == "backward":
            self.work *= 2.5
            self.grad_output = torch.randn_like(self.inputs[0])
            self.operands += [*flashrt.attention_with_lse(*self.inputs, **self.options)]
            self.operands.append(self.grad_output)

    def _add_mask(self, batch: int) -> float:
        """Returns the share of the scores that it leaves."""
        length = self.case.length
        at = torch.arange(length, device=self.device)
        if self.case.kind == "padding":
            valid = at < torch.linspace(length // 2, length, batch, device=self.device)[:, None]
            self.options["key_valid"] = valid
            self.visible = lambda b, h, i, j: valid[b, j]
            return float(valid.float().mean())
        if self.case.kind == "documents":
            segments = at // (length // 7)  # So that their ends fall within tiles.
            self.options |= {"query_segments": segments, "key_segments": segments}
            self.visible = lambda b, h, i, j: (segments[i] == segments[j]) & (i >= j)
            return float(segments.bincount().square().sum()) / length**2
        if self.case.kind == "functions":  # Four first keys, a window, and a table of distances.
            table = torch.randn(self.inputs[0].shape[1], 65, device=self.device)
            self.visible = lambda b, h, i, j: (i >= j) & ((j < 4) | (i - j < length // 4))
            self.term = lambda h, i, j: table[h, (i - j).clamp(0, 64)]
            self.compiled = torch.compile(self._plain, backend=backend, options={"strict": True})
            return float(self.visible(0, 0, at[:, None], at).float().mean())
        return 1

    def _dense_mask(self) -> torch.Tensor:
        batch, heads, length, _ = self.inputs[0].shape
        b, h, j = (torch.arange(size, device=self.device) for size in (batch, heads, length))
        assert self.visible
        visible = self.visible(b.view(-1, 1, 1, 1), 0, j[:, None], j)
        if not self.term:
            return visible
        return torch.where(visible, self.term(h.view(-1, 1, 1), j[:, None], j), -torch.inf)

    def _plain(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        scores = (q @ k.mT).float() / self.case.width**0.5 + self._dense_mask()
        return scores.softmax(-1).to(v.dtype) @ v

    def _deal_pages(self, batch: int) -> None:
        """The peers keep the dense cache."""
        table = torch.randperm(batch * self.case.length // PAGE, device=self.device)
        for index in (1, 2):
            pages = self.inputs[index].unflatten(2, (-1, PAGE)).transpose(1, 2).flatten(0, 1)
            self.operands[index] = pages[table.argsort()]
        lengths = torch.full((batch,), self.case.length, device=self.device)
        self.options |= {"page_table": table.view(batch, -1), "key_lengths": lengths}

    def _blank(self, shape: Sequence[int], dtype: str) -> torch.Tensor:
        """Memory that cannot hold an earlier right answer."""
        return self.inputs[0].new_full(shape, torch.nan, dtype=getattr(torch, dtype))

    def ours(self, blank: bool = False) -> Sequence[torch.Tensor]:
        options: dict[str, Any] = self.options | ({"allocate": self._blank} if blank else {})
        if self.case.kind == "functions":
            return [self.compiled(*self.operands)]
        if self.case.kind == "backward":
            return tuple(flashrt.attention_backward(*self.operands, **options)[:3])
        return [flashrt.attention(*self.operands, **options)]

    def peers(self) -> dict[str, Callable[[], Attention]]:
        """Each prepares what is not timed. The first that runs gives the expected results."""
        if self.case.flex:
            return {"flex": self._flex}
        return {name: functools.partial(self._sdpa, kernel) for name, kernel in BACKENDS.items()}

    def _sdpa(self, kernel: SDPBackend) -> Attention:
        options: dict[str, Any] = {"is_causal": self.case.causal, "enable_gqa": self.case.decodes}
        if self.visible:
            mask = self._dense_mask()
            options = {"attn_mask": mask.to(self.case.dtype)[None] if self.term else mask}

        def forward(inputs: Sequence[torch.Tensor] = self.inputs) -> Sequence[torch.Tensor]:
            with sdpa_kernel(kernel):
                return [scaled_dot_product_attention(*inputs, **options)]

        if self.case.kind != "backward":
            return forward
        leaves = [tensor.detach().requires_grad_() for tensor in self.inputs]
        output = forward(leaves)
        return lambda: torch.autograd.grad(output, leaves, self.grad_output, retain_graph=True)

    def _flex(self) -> Attention:
        visible = self.visible or ((lambda b, h, i, j: i >= j) if self.case.causal else None)
        sizes = (len(self.inputs[0]), None, self.case.length, self.case.length)
        mask = create_block_mask(visible, *sizes, device=self.device) if visible else None
        attend = flex_attention
        if self.device == "cuda":
            attend = torch.compile(flex_attention, dynamic=False)
        term = self.term
        score = (lambda s, b, h, i, j: s + term(h, i, j)) if term else None
        return lambda: [attend(*self.inputs, score, block_mask=mask, enable_gqa=self.case.decodes)]
