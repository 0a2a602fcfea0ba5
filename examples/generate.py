#!/usr/bin/env python3
"""Continues several prompts at once with a Hugging Face decoder, greedily, over a paged cache.

    examples/generate.py HuggingFaceTB/SmolLM2-135M-Instruct "The sea is" "def fibonacci(n):"

The model is exported as a step for one token of one sequence, and --flash-page-cache does the rest.
Nothing here knows the architecture: the compiled step says what pools it needs.
"""

import argparse
import contextlib
import hashlib
import heapq
import itertools
import os
import subprocess
import sys
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "python"))
os.environ.setdefault("FLASHRT_LIBRARY", str(ROOT / "build/lib/libflashrt.so"))
if __name__ == "__main__":
    from flash_export import environment

    environment.enter()  # That of flash-export, which has NumPy and the tokenizers.

import flashrt  # noqa: E402
import numpy as np  # noqa: E402

PAGE_SIZE = 64


@dataclass(eq=False)
class Sequence:
    tokens: list[int]  # The prompt, and then what is generated.
    limit: int  # On their number.
    cached: int = 0
    pages: list[int] = field(default_factory=list)  # -1 for one that has been given back.
    done: bool = False


class Cache:
    """The pools of a compiled step, and which of their pages are free."""

    def __init__(self, step: flashrt.Function, pages: int) -> None:
        roles = {p.attributes.get("flash.role"): p for p in step.arguments}
        if "key_pool" not in roles:
            raise ValueError("the model's cache could not be paged; the warning above says why")
        self.step, self.free = step, list(range(pages))
        self.window = int(roles["page_table"].attributes.get("flash.window", sys.maxsize))
        self.pools = [p.zeros(pages) for p in step.arguments if p.in_place]
        self.page_size: int = self.pools[0].shape[2]

    def feed(self, counts: dict[Sequence, int]) -> np.ndarray:
        """Runs so many more tokens of each sequence, and returns the logits."""
        tokens = []
        for sequence, count in counts.items():
            tokens += sequence.tokens[sequence.cached : sequence.cached + count]
            sequence.cached += count
            while len(sequence.pages) * self.page_size < sequence.cached:
                if not self.free:
                    raise MemoryError(f"all {len(self.pools[0])} pages of the pool are in use")
                # The lowest first, since memory is quickest when it is read upwards.
                sequence.pages.append(heapq.heappop(self.free))
        longest = max(len(sequence.pages) for sequence in counts)
        table = np.array([s.pages + [-1] * (longest - len(s.pages)) for s in counts], np.int32)
        starts = np.array([0, *itertools.accumulate(counts.values())], np.int32)
        lengths = np.array([sequence.cached for sequence in counts], np.int32)
        logits = self.step(np.array(tokens, np.int64), starts, table, lengths, *self.pools)
        for sequence in counts:
            self.release(sequence, max(0, sequence.cached - self.window) // self.page_size)
        return logits

    def release(self, sequence: Sequence, count: int) -> None:
        """Gives back the sequence's first pages."""
        for page in set(sequence.pages[:count]) - {-1}:
            heapq.heappush(self.free, page)
        sequence.pages[:count] = [-1] * count


def generate(
    cache: Cache, sequences: list[Sequence], stops: Collection[int], batch: int, chunk: int
) -> Iterator[Sequence]:
    """Yields a sequence whenever it grows. A step takes up to `chunk` tokens of each prompt."""
    waiting, running = deque(sequences), list[Sequence]()
    while waiting or running:
        if waiting and len(running) < batch:
            running.append(waiting.popleft())
        logits = cache.feed({s: min(len(s.tokens) - s.cached, chunk) for s in running})
        for sequence, row in zip(running, logits, strict=True):
            if sequence.cached == len(sequence.tokens):
                sequence.tokens.append(int(row.argmax()))
                if sequence.tokens[-1] in stops or len(sequence.tokens) >= sequence.limit:
                    sequence.done = True
                    cache.release(sequence, len(sequence.pages))
                yield sequence
        running = [sequence for sequence in running if not sequence.done]


def export(model: str, dtype: str = "f32") -> Path:
    """The model's export, which is made again if the checkpoint's configuration or weights change."""
    from huggingface_hub import hf_hub_download

    if Path(model).is_dir():
        version = sorted((str(p.resolve()), p.stat().st_mtime_ns) for p in Path(model).iterdir())
    else:
        version = [(hf_hub_download(model, "config.json"), 0)]  # The path names the revision.
    exporter = ROOT / "build/bin/flash-export"
    release = subprocess.check_output([exporter, "--version"])
    digest = hashlib.sha256(repr((version, dtype, release)).encode()).hexdigest()[:12]
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = home / "flash/models" / f"{Path(model).name}-{digest}"
    if not (folder / "graph.mlir").exists():
        flags = ["--cache", "8", "--dynamic", "length", "--dtype", dtype, "-o", str(folder)]
        subprocess.run([exporter, model, *flags], check=True)
    return folder


def main(options: argparse.Namespace) -> None:
    from transformers import AutoTokenizer, GenerationConfig

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    stops = [tokenizer.eos_token_id]
    with contextlib.suppress(OSError):  # A chat model may list more.
        stops += np.ravel(GenerationConfig.from_pretrained(options.model).eos_token_id).tolist()
    texts = options.prompts
    if options.chat:
        turns = [[{"role": "user", "content": text}] for text in texts]
        texts = tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
    prompts = tokenizer(texts, add_special_tokens=not options.chat).input_ids
    if not all(prompts):
        raise ValueError("a prompt is empty")
    sequences = [Sequence(list(prompt), len(prompt) + options.tokens) for prompt in prompts]

    folder = export(options.model, options.dtype)
    step = flashrt.load(
        folder, page_size=PAGE_SIZE, last_tokens=True, cache_type=options.cache_type
    )
    needs = sorted(sequence.limit // PAGE_SIZE + 1 for sequence in sequences)
    cache = Cache(step, options.pages or sum(needs[-options.batch :]))

    # Each sequence's text appears a line at a time, under its number.
    shown = dict.fromkeys(sequences, 0)
    for sequence in generate(cache, sequences, stops, options.batch, chunk=256):
        number = sequences.index(sequence)
        tokens = sequence.tokens[len(prompts[number]) if options.chat else 0 :]
        text = tokenizer.decode(tokens, skip_special_tokens=True)[shown[sequence] :]
        end = max(text.rfind("\n") + 1, text.rfind(" ") + 1 if len(text) > 72 else 0)
        for line in (text if sequence.done else text[:end]).splitlines():
            print(f"[{number + 1}] {line}", flush=True)
        shown[sequence] += end


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("prompts", nargs="+", metavar="prompt")
    parser.add_argument("--chat", action="store_true", help="put each prompt in the chat template")
    parser.add_argument("--tokens", type=positive, default=48, help="the most to add to a prompt")
    parser.add_argument("--batch", type=positive, default=8, help="the most sequences in a step")
    parser.add_argument("--pages", type=positive, help=f"of {PAGE_SIZE} tokens; by default enough")
    parser.add_argument("--dtype", choices=["f32", "f16", "bf16"], default="f32")
    parser.add_argument("--cache-type", choices=["same", "i8", "f8E4M3FN"], default="same")
    try:
        main(parser.parse_args())
    except (MemoryError, OSError, RuntimeError, ValueError, subprocess.SubprocessError) as error:
        sys.exit(f"error: {error}")
