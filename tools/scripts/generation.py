#!/usr/bin/env python3
"""Measures a paged decoder: its tokens a second beside its peers, and its perplexity.

    tools/scripts/generation.py speed MODEL --batch 1 --cached 4096 [--gguf FILE]
    tools/scripts/generation.py perplexity MODEL TEXT_FILE

With --gguf, llama.cpp's llama-batched-bench must be on the PATH.
"""

import argparse
import json
import statistics
import subprocess
import sys
import timeit
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "python"), str(ROOT / "examples")]
from flash_export import environment  # noqa: E402

environment.enter()
import generate  # noqa: E402
import numpy as np  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402

ROUNDS, STEPS = 15, 4
Step = Callable[[], object]


def paged(options: argparse.Namespace, tokens: int, **flags: object) -> generate.Cache:
    step = generate.flashrt.load(
        generate.export(options.model), page_size=generate.PAGE_SIZE, **flags
    )
    return generate.Cache(step, tokens // generate.PAGE_SIZE)


def flash_step(options: argparse.Namespace, cache_type: str) -> tuple[Step, generate.Cache]:
    """The cache holds ones, since its contents do not change the time."""
    longest = options.cached + ROUNDS * STEPS + generate.PAGE_SIZE
    cache = paged(options, options.batch * longest, last_tokens=True, cache_type=cache_type)
    for pool in cache.pools:
        pool[...] = 1
    sequences = [generate.Sequence([1] * longest, 0, options.cached) for _ in range(options.batch)]
    return lambda: cache.feed(dict.fromkeys(sequences, 1)).argmax(-1), cache


def transformers_step(options: argparse.Namespace, shapes: generate.Cache) -> tuple[Step, int]:
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    cache = transformers.DynamicCache()
    for layer, (keys, values) in enumerate(zip(shapes.pools[::2], shapes.pools[1::2], strict=True)):
        sizes = [(options.batch, x.shape[1], options.cached, x.shape[3]) for x in (keys, values)]
        cache.update(torch.ones(sizes[0]), torch.ones(sizes[1]), layer)
    ids = torch.ones(options.batch, 1, dtype=torch.int64)
    weights = sum(weight.nbytes for weight in model.parameters())
    return lambda: model(ids, past_key_values=cache).logits.argmax(-1), weights


def llama_cpp_rate(options: argparse.Namespace) -> float:
    """The better of its two kinds of attention, with an f32 cache."""
    count = ROUNDS * STEPS
    command = ["llama-batched-bench", "-m", options.gguf, "--output-format", "jsonl"]
    command += ["-npp", options.cached, "-ntg", count, "-npl", options.batch, "-ctk", "f32"]
    command += ["-ctv", "f32", "-c", options.batch * (options.cached + 256)]
    command += ["-t", torch.get_num_threads(), "-fa"]
    outputs = (
        subprocess.run([*map(str, command), fused], capture_output=True, text=True, check=True)
        for fused in ("on", "off")
    )
    lines = [line for done in outputs for line in done.stdout.splitlines()]
    return float(max(json.loads(line)["speed_tg"] for line in lines if line.startswith("{")))


def time_of(step: Step) -> float:
    """The first call is left out, since the last runtime's threads still spin during it."""
    return statistics.median(timeit.repeat(step, number=1, repeat=STEPS)[1:])


@torch.inference_mode()
def speed(options: argparse.Namespace) -> None:
    flash, cache = flash_step(options, "same")
    steps = {"Flash": flash, "Flash, int8 cache": flash_step(options, "i8")[0]}
    steps["transformers"], weights = transformers_step(options, cache)

    # The limit is the quicker of two ways to read as many bytes as the weights and the cache have.
    per_token = sum(pool[0].nbytes for pool in cache.pools) // cache.page_size
    count = (weights + per_token * options.batch * options.cached) // 4096
    memory, vector = torch.from_numpy(np.ones((count, 1024), np.float32)), torch.ones(1024)

    # A shared machine's memory changes its rate within seconds, so a round has its own limit.
    rounds = [
        {"sum": time_of(memory.sum)}
        | {name: time_of(step) for name, step in steps.items()}
        | {"product": time_of(lambda: memory @ vector)}
        for _ in range(ROUNDS)
    ]
    limits = [min(times["sum"], times["product"]) for times in rounds]
    seconds = {name: [times[name] for times in rounds] for name in steps}
    if options.gguf:
        seconds["llama.cpp"] = [options.batch / llama_cpp_rate(options)] * ROUNDS
    print(f"reading {memory.nbytes / 1e6:.0f} MB: {statistics.median(limits) * 1e3:.1f} ms")
    for name, times in seconds.items():
        each = statistics.median(times)
        share = statistics.median(limit / time for limit, time in zip(limits, times, strict=True))
        rate = options.batch / each
        print(f"{name}: {each * 1e3:.1f} ms, {rate:.1f} tokens/s, {share:.2f} of the limit")


def perplexity(options: argparse.Namespace) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    tokens = tokenizer(options.text.read_text(encoding="utf-8-sig")).input_ids[: options.tokens]
    for cache_type in "same", "i8", "f8E4M3FN":
        cache = paged(options, len(tokens) + generate.PAGE_SIZE, cache_type=cache_type)
        sequence, loss = generate.Sequence(tokens, 0), 0.0
        for start in range(1, len(tokens), 256):
            targets = torch.tensor(tokens[start : start + 256])
            logits = torch.from_numpy(cache.feed({sequence: len(targets)}))
            loss += torch.nn.functional.cross_entropy(logits, targets, reduction="sum").item()
        print(f"{cache_type}: {np.exp(loss / (len(tokens) - 1)):.3f} over {len(tokens)} tokens")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    timing, scoring = commands.add_parser("speed"), commands.add_parser("perplexity")
    for command, run in (timing, speed), (scoring, perplexity):
        command.add_argument("model")
        command.set_defaults(run=run)
    timing.add_argument("--batch", type=int, default=1)
    timing.add_argument("--cached", type=int, default=4096, help="tokens in each sequence")
    timing.add_argument("--gguf", help="the same model in f32, for llama.cpp")
    scoring.add_argument("text", type=Path)
    scoring.add_argument("--tokens", type=int, default=2048, help="from the start of the text")
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
