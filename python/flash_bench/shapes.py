"""The problems to time, and how much work each is."""

from dataclasses import dataclass, replace

ELEMENT_BYTES = {"f32": 4, "f16": 2, "bf16": 2}
CACHE_TYPES = ("i8", "f8E4M3FN")


@dataclass(frozen=True)
class Shape:
    """One attention problem. The last query stands at the last key."""

    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    width: int
    causal: bool = False
    window: int = 0  # How many keys up to its own a query sees; 0 for all.
    lengths: tuple[int, ...] = ()  # How many of each sequence's keys are not padding.
    bias: bool = False
    page_size: int = 0
    dropout: float = 0
    backward: bool = False  # Whether a call is the forward pass and then dQ, dK and dV.
    dtype: str = "f32"
    cache: str = ""  # The 8-bit type of K and V, which then have a scale for each token and head.
    layout: str = "bhsd"
    threads: int = 0  # 0 for the run's own number.

    def check(self) -> None:
        if self.heads % self.kv_heads:
            raise ValueError(f"cannot share {self.kv_heads} KV heads among {self.heads} heads")
        if self.lengths and len(self.lengths) != self.batch:
            raise ValueError(f"{len(self.lengths)} lengths were given for a batch of {self.batch}")
        if max(self.lengths, default=0) > self.keys:
            raise ValueError(f"a length of {max(self.lengths)} exceeds the {self.keys} keys")
        if self.window and not self.causal:
            raise ValueError("a window needs --causal")

    def visible(self, query: int, length: int) -> range:
        """The keys that a query sees in a sequence of `length` keys."""
        end = query + 1 + self.keys - self.queries if self.causal else self.keys
        return range(max(end - self.window, 0) if self.window else 0, min(end, length))

    def all_lengths(self) -> tuple[int, ...]:
        return self.lengths or (self.keys,) * self.batch

    def flops(self) -> int:
        """Of the two products, or seven with the backward pass, over visible keys only."""
        queries = range(self.queries)
        scores = sum(len(self.visible(i, n)) for n in self.all_lengths() for i in queries)
        return (14 if self.backward else 4) * self.width * self.heads * scores

    def cache_bytes(self) -> int:
        """Of the keys and values that some query sees."""
        keys = sum(len(range(self.visible(0, n).start, n)) for n in self.all_lengths())
        row = self.width + 4 if self.cache else self.width * ELEMENT_BYTES[self.dtype]
        return 2 * keys * self.kv_heads * row


ENCODER = Shape(8, 12, 12, 512, 512, 64)
CAUSAL = Shape(1, 12, 12, 1024, 1024, 64, causal=True)
DECODE = Shape(8, 32, 8, 1, 4096, 128)
ONE_HEAD = Shape(1, 1, 1, 4096, 4096, 64, causal=True)

STANDARD = {
    "encoder": ENCODER,
    "padded": replace(ENCODER, lengths=(512, 400, 300, 200, 150, 100, 60, 30)),
    "causal": CAUSAL,
    "prefill": Shape(1, 32, 8, 2048, 2048, 128, causal=True),
    "window": Shape(1, 8, 2, 4096, 4096, 128, causal=True, window=512),
    "decode": DECODE,
}

SETS = {
    "standard": STANDARD,
    "types": {
        f"{name}-{dtype}": replace(shape, dtype=dtype)
        for name, shape in STANDARD.items()
        for dtype in ELEMENT_BYTES
    },
    "odd": {
        **{f"encoder-width-{n}": replace(ENCODER, width=n) for n in (32, 64, 80, 96, 256)},
        **{f"encoder-length-{n}": replace(ENCODER, queries=n, keys=n) for n in (500, 513)},
        **{f"causal-length-{n}": replace(CAUSAL, queries=n, keys=n) for n in (1001, 1024)},
        "one-head-width-512": Shape(1, 1, 1, 4096, 4096, 512),
        "encoder-bias": replace(ENCODER, bias=True),
    },
    "short": {f"short-{n}": Shape(1024 // n, 12, 12, n, n, 64) for n in (16, 32, 64, 128)},
    "threads": {
        f"{name}-threads-{n}": replace(shape, threads=n)
        for name, shape in {"encoder": ENCODER, "one-head": ONE_HEAD}.items()
        for n in (1, 2)
    },
    "training": {
        f"{name}-training": replace(STANDARD[name], backward=True)
        for name in ("encoder", "causal", "prefill")
    },
    "caches": {
        f"{name}-{cache or 'f16'}": replace(shape, dtype="f16", cache=cache)
        for name, shape in {"dense": DECODE, "paged": replace(DECODE, page_size=16)}.items()
        for cache in ("", *CACHE_TYPES)
    },
    "serving": {
        **{
            f"{name}-{layout}-{dtype}": replace(DECODE, page_size=size, layout=layout, dtype=dtype)
            for dtype in ("f32", "f16")
            for layout in ("bhsd", "bshd")
            for name, size in {"dense": 0, "paged": 16}.items()
        },
        "small-call": Shape(1, 1, 1, 16, 16, 64),
    },
}
