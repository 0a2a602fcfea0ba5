"""The models of docs/models.md: two layers each, with random weights.

Sequence lengths are primes that divide no other size, so a query-by-key tensor shows in its size.
"""

import argparse
import fnmatch
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]

TOKENS, DECODER_TOKENS = 37, 11

# The ways in which attention reaches the compiler: written out by the model, as PyTorch's
# decomposition of SDPA, and as tm_tensor.attention.
ATTENTIONS = {
    "eager": "--attention eager",
    "sdpa": "--attention sdpa",
    "tm": "--attention sdpa --keep-sdpa",
}


@dataclass(frozen=True)
class Case:
    title: str
    exercises: str
    model_type: str
    settings: str
    flags: str = f"--length {TOKENS} --padding none,left,right"
    attention: str = "eager"
    attentions: int = 2
    tolerance: float = 1e-4
    # Whether the model itself computes a bias for each pair of positions.
    has_pair_bias: bool = False

    def arguments(self) -> list[str]:
        """For flash-export."""
        flags = f"--random-weights --batch 3 {ATTENTIONS[self.attention]} {self.flags}"
        return [
            self.model_type,
            *flags.split(),
            *(f"--set={pair}" for pair in self.settings.split()),
        ]


# With the usual 0.02, scores are so small that a wrong scale or cap would go unnoticed.
_SIZES = "hidden_size=32 num_hidden_layers=2 num_attention_heads=4 initializer_range=0.2"
_TEXT = f"{_SIZES} vocab_size=64 bos_token_id=1 eos_token_id=2"
_GPT = f"{_TEXT} n_inner=48 n_positions=64"
_LLAMA = f"{_TEXT} pad_token_id=0 intermediate_size=48 num_key_value_heads=2 head_dim=8"
_TWO_STACKS = f"{Case.flags} --decoder-length {DECODER_TOKENS}"

_ARCHITECTURES = [
    Case("GPT-2", "fused QKV", "gpt2", _GPT),
    Case("BERT", "key padding", "bert", f"{_TEXT} intermediate_size=48 max_position_embeddings=64"),
    Case("Llama", "grouped heads", "llama", _LLAMA),
    Case("Mistral", "window", "mistral", f"{_LLAMA} sliding_window=9"),
    Case(
        "Gemma 2",
        "cap, alternating window",
        "gemma2",
        f"{_LLAMA} sliding_window=9 attn_logit_softcapping=2.0 query_pre_attn_scalar=12",
    ),
    Case("BLOOM", "ALiBi", "bloom", _TEXT),
    Case(
        "T5",
        "bias, cross-attention",
        "t5",
        "d_model=32 d_kv=8 d_ff=48 num_layers=2 num_decoder_layers=2 num_heads=4 vocab_size=64",
        _TWO_STACKS,
        attentions=6,
        has_pair_bias=True,
    ),
    Case("ViT", "no mask", "vit", f"{_SIZES} intermediate_size=48 image_size=24 patch_size=4", ""),
    Case(
        "Whisper",
        "cross-attention",
        "whisper",
        "d_model=32 encoder_layers=2 decoder_layers=2 "
        "encoder_attention_heads=4 decoder_attention_heads=4 "
        f"encoder_ffn_dim=48 decoder_ffn_dim=48 num_mel_bins=8 max_source_positions={TOKENS} "
        "max_target_positions=16 vocab_size=64 pad_token_id=0 bos_token_id=1 eos_token_id=2 "
        "decoder_start_token_id=1 begin_suppress_tokens=null init_std=0.2",
        _TWO_STACKS,
        attentions=6,
    ),
    Case("Falcon", "fused QKV, one KV head", "falcon", f"{_TEXT} ffn_hidden_size=48"),
    Case("GPTBigCode", "fused QKV, one KV head", "gpt_bigcode", _GPT),
    Case(
        "gpt-oss",
        "sinks, alternating window",
        "gpt_oss",
        f"{_LLAMA} sliding_window=9 num_local_experts=3 num_experts_per_tok=2",
    ),
]
_WITHOUT_SDPA = {"bloom", "gemma2", "gpt_oss"}


def _all_cases() -> dict[str, Case]:
    cases = {case.model_type: case for case in _ARCHITECTURES}
    for name in "llama", "bert":
        base = cases[name]
        dynamic = f"{base.flags} --dynamic batch,length"
        cases[f"{name}_dynamic"] = replace(
            base, exercises="dynamic batch and length", flags=dynamic
        )
        bf16 = f"{base.flags} --dtype bf16"
        cases[f"{name}_bf16"] = replace(base, exercises="bf16", flags=bf16, tolerance=3e-2)
    unmasked = f"--length {TOKENS} --no-mask"
    cases["llama_unmasked"] = replace(cases["llama"], exercises="no mask input", flags=unmasked)
    decode = f"--cache {TOKENS - 1} --padding none,left,right"
    cases["llama_decode"] = replace(
        cases["llama"], exercises="decode step with a cache", flags=decode
    )
    onnx = f"{Case.flags} --through-onnx"
    cases["bert_onnx"] = replace(cases["bert"], exercises="through ONNX", flags=onnx)
    return {
        f"{name}_{attention}": replace(case, attention=attention)
        for name, case in cases.items()
        for attention in ATTENTIONS
        if attention == "eager" or case.model_type not in _WITHOUT_SDPA
        if attention != "tm" or "--through-onnx" not in case.flags
    }


CASES = _all_cases()


def zoo_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help="cases, or patterns like 'bert*' (default: all)")
    parser.add_argument(
        "--zoo", type=Path, default=ROOT / "build/zoo", help="folder of the exports"
    )
    return parser


def parse_arguments(parser: argparse.ArgumentParser) -> argparse.Namespace:
    args = parser.parse_args()
    for pattern in args.names:
        if not fnmatch.filter(CASES, pattern):
            parser.error(f"no case matches '{pattern}'; there are {', '.join(CASES)}")
    patterns = args.names or ["*"]
    args.names = [name for name in CASES if any(fnmatch.fnmatch(name, one) for one in patterns)]
    return args
