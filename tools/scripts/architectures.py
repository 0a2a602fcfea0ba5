#!/usr/bin/env python3
"""Compiles tiny models of many architectures with the flash backend, and compares each with eager.

Run it with a Python that has flashrt, transformers, timm and diffusers. A model passes if its result
and its gradients are eager's within 1e-3 of the largest. Arguments are patterns of names.
"""

import argparse
import fnmatch
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from flashrt.bridge.report import Report
from flashrt.torch import compile as flash
from torch import nn

Case = tuple[nn.Module, dict[str, Any]]

TEXT = [
    "albert",
    "apertus",
    "arcee",
    "bert",
    "bert-generation",
    "biogpt",
    "bitnet",
    "bloom",
    "camembert",
    "codegen",
    "cohere",
    "cohere2",
    "convbert",
    "ctrl",
    "data2vec-text",
    "deberta",
    "deberta-v2",
    "diffllama",
    "distilbert",
    "electra",
    "ernie",
    "ernie4_5",
    "esm",
    "exaone4",
    "falcon",
    "gemma",
    "gemma2",
    "gemma3_text",
    "glm",
    "glm4",
    "gpt2",
    "gpt_bigcode",
    "gpt_neox",
    "gpt_neox_japanese",
    "gpt_oss",
    "gptj",
    "granite",
    "helium",
    "layoutlm",
    "llama",
    "megatron-bert",
    "ministral",
    "mistral",
    "mixtral",
    "mobilebert",
    "modernbert",
    "mpnet",
    "mpt",
    "nemotron",
    "olmo",
    "olmo2",
    "olmo3",
    "opt",
    "persimmon",
    "phi",
    "phi3",
    "qwen2",
    "qwen3",
    "qwen3_moe",
    "rembert",
    "roberta",
    "roberta-prelayernorm",
    "roformer",
    "seed_oss",
    "smollm3",
    "stablelm",
    "starcoder2",
    "xglm",
    "xlm",
    "xlm-roberta",
    "xlnet",
]
TEXT_TO_TEXT = ["bart", "blenderbot", "m2m_100", "marian", "mbart", "mt5", "pegasus", "t5", "umt5"]
VISION = [
    "beit",
    "clip_vision_model",
    "deit",
    "dinov2",
    "ijepa",
    "siglip_vision_model",
    "vit",
    "yolos",
]
_FLAT = {"img_size": 64, "depth": 2, "embed_dim": 48, "num_heads": 4}
_SWIN = {"img_size": 64, "depths": (2,), "embed_dim": 16, "num_heads": (2,), "window_size": 4}
TIMM: dict[str, dict[str, Any]] = {
    "vit_tiny_patch16_224": _FLAT,
    "deit3_small_patch16_224": _FLAT,
    "beit_base_patch16_224": _FLAT,
    "eva02_tiny_patch14_224": _FLAT,
    "cait_xxs24_224": _FLAT,
    "convit_tiny": _FLAT,
    "xcit_nano_12_p16_224": _FLAT,
    "vit_relpos_small_patch16_224": _FLAT,
    "swin_tiny_patch4_window7_224": _SWIN,
    "swinv2_tiny_window8_256": _SWIN,
    "pvt_v2_b0": {"depths": (1, 1, 1, 1)},
    "twins_svt_small": {"img_size": 64, "depths": (2, 2, 1, 1)},
}

# Each size under all the names that configurations give it.
SIZES = {
    64: "hidden_size d_model n_embd dim emb_dim embedding_size word_embed_proj_dim pooler_hidden_size",
    2: """num_hidden_layers n_layer n_layers num_layers num_decoder_layers encoder_layers decoder_layers
        num_key_value_heads num_experts_per_tok""",
    4: """num_attention_heads n_head n_heads num_heads attention_heads encoder_attention_heads
        decoder_attention_heads num_local_experts num_experts""",
    48: "intermediate_size d_ff d_inner ffn_dim hidden_dim encoder_ffn_dim decoder_ffn_dim moe_intermediate_size dff",
    16: "head_dim d_kv d_head patch_size",
    8: "sliding_window rotary_dim local_attention",
    99: "vocab_size",
    32: "image_size intra_bottleneck_size",
    1: "pad_token_id bos_token_id eos_token_id decoder_start_token_id",
}


def from_transformers(kind: str) -> Case:
    import transformers

    defaults = transformers.AutoConfig.for_model(kind).to_dict()
    settings: dict[str, Any] = {
        name: size for size, names in SIZES.items() for name in names.split() if name in defaults
    }
    settings |= {"use_cache": False} if "use_cache" in defaults else {}
    settings |= {"image_size": [32, 32]} if kind == "yolos" else {}
    settings |= {"position_embedding_type": "rotary"} if kind == "esm" else {}
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **settings))
    if kind in VISION:
        return model, {"pixel_values": torch.randn(2, 3, 32, 32)}
    ids, mask = torch.randint(3, 90, (2, 19)), torch.arange(19) < torch.tensor([[19], [12]])
    targets = {"decoder_input_ids": ids[:, :7]} if kind in TEXT_TO_TEXT else {}
    return model, {"input_ids": ids, "attention_mask": mask.long(), **targets}


def from_timm(name: str) -> Case:
    import timm

    return timm.create_model(name, num_classes=5, **TIMM[name]), {"x": torch.randn(2, 3, 64, 64)}


def from_diffusers(name: str) -> Case:
    import diffusers

    settings, inputs = diffusers_cases()[name]
    return getattr(diffusers, name)(**settings), inputs


def diffusers_cases() -> dict[str, tuple[dict[str, Any], dict[str, Any]]]:
    image, text, step = torch.randn(2, 4, 8, 8), torch.randn(2, 7, 32), torch.tensor([3, 5])
    blocks = {
        "block_out_channels": (32,),
        "layers_per_block": 1,
        "in_channels": 4,
        "out_channels": 4,
    }
    heads = {"num_attention_heads": 2, "attention_head_dim": 16, "num_layers": 2, "in_channels": 4}
    conditioned = {"hidden_states": image, "timestep": step, "encoder_hidden_states": text}
    return {
        "AutoencoderKL": (blocks, {"sample": image}),
        "UNet2DModel": (
            blocks | {"down_block_types": ["AttnDownBlock2D"], "up_block_types": ["AttnUpBlock2D"]},
            {"sample": image, "timestep": step},
        ),
        "UNet2DConditionModel": (
            blocks | {"down_block_types": ["CrossAttnDownBlock2D"], "up_block_types": ["UpBlock2D"], "cross_attention_dim": 32},
            {"sample": image, "timestep": step, "encoder_hidden_states": text},
        ),
        "DiTTransformer2DModel": (heads | {"sample_size": 8}, {"hidden_states": image, "timestep": step, "class_labels": step}),
        "PixArtTransformer2DModel": (
            heads | {"sample_size": 8, "cross_attention_dim": 32, "caption_channels": 32},
            conditioned | {"encoder_attention_mask": (torch.arange(7) < step[:, None]).long()},
        ),
        "SD3Transformer2DModel": (
            heads | {"sample_size": 8, "joint_attention_dim": 32, "caption_projection_dim": 32, "pooled_projection_dim": 32},
            conditioned | {"pooled_projections": text[:, 0]},
        ),
    }  # fmt: skip


def outcome(
    run: Callable[..., Any], model: nn.Module, inputs: dict[str, Any]
) -> list[torch.Tensor]:
    result = run(**inputs)
    result = result if isinstance(result, torch.Tensor) else result[0]
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    pattern = torch.arange(result.numel()).view_as(result).cos()
    gradients = torch.autograd.grad(result, weights, pattern, materialize_grads=True)
    return [result, torch.cat([gradient.flatten() for gradient in gradients])]


def check(case: Case, with_inductor: bool) -> tuple[Report, float]:
    model, inputs = case[0].eval(), case[1]
    with torch.no_grad():  # Default weights give nearly flat softmaxes, which hide errors.
        for weight in model.parameters():
            if weight.dim() > 1:
                weight.normal_(0, weight[0].numel() ** -0.5)
    report = Report()

    def backend(module: torch.fx.GraphModule, examples: list[Any]) -> Callable[..., Any]:
        report.extend(flash.rewrite(module, examples, flash.Options()))
        return (
            torch._inductor.compile_fx.compile_fx(module, examples)
            if with_inductor
            else module.forward
        )

    pairs = zip(
        outcome(model, model, inputs),
        outcome(torch.compile(model, backend=backend), model, inputs),
        strict=True,
    )
    return report, max(((got - want).abs().max() / want.abs().max()).item() for want, got in pairs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"])
    parser.add_argument(
        "--without-inductor",
        action="store_true",
        help="run the rewritten graph eagerly: ten times as quick",
    )
    args = parser.parse_args()
    warnings.simplefilter("ignore")

    cases = {name: partial(from_transformers, name) for name in TEXT + TEXT_TO_TEXT + VISION}
    cases |= {name: partial(from_timm, name) for name in TIMM}
    cases |= {name: partial(from_diffusers, name) for name in diffusers_cases()}
    tally: Counter[str] = Counter()
    for name, make in cases.items():
        if not any(fnmatch.fnmatch(name, pattern) for pattern in args.names):
            continue
        torch.manual_seed(0)
        torch.compiler.reset()
        tally["models"] += 1
        try:
            report, error = check(make(), not args.without_inductor)
        except Exception as fault:
            tally["failed"] += 1
            print(f"{name:30} FAILED {' '.join(repr(fault).split())[:300]}", flush=True)
            continue
        misses = [miss.reason for miss in report.left_alone if miss.may_be_attention]
        tally.update({"wrong": not error <= 1e-3, "fused whole": bool(report.fused and not misses)})
        tally.update({"attentions fused": len(report.fused), "attentions missed": len(misses)})
        masks = sorted({", ".join(row.mask + row.features) for row in report.fused})
        print(
            f"{name:30} {error:.0e} {len(report.fused)} fused {masks} {set(misses) or ''}",
            flush=True,
        )
    print(", ".join(f"{count} {what}" for what, count in tally.items()))
    return int(not tally["models"] or tally["failed"] + tally["wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main())
