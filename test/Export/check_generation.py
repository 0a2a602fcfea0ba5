#!/usr/bin/env python3
"""Exports decoders, pages their caches, and holds the serving steps to PyTorch.

These tests need PyTorch and the Hugging Face hub, so CI runs them and ctest does not.
"""

import contextlib
import io
import os
import pickle
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / folder) for folder in ("python", "examples", "test/Python")]
from flash_export import environment, options  # noqa: E402

environment.enter()
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
import generate  # noqa: E402
import numpy as np  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402
from flash_export.export import export  # noqa: E402
from generate import flashrt  # noqa: E402
from serving import serve  # noqa: E402

BIN = ROOT / "build/bin"
SEQUENCES = [np.random.default_rng(n).integers(3, 50, size=n) for n in (21, 1, 9, 14)]
TINY = {"vocab_size": 50, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
TINY |= {"initializer_range": 0.2, "bos_token_id": 1, "eos_token_id": 2}
LLAMA = TINY | {"num_key_value_heads": 2, "head_dim": 16, "intermediate_size": 96}
PROMPTS = [
    "Hello",
    "The capital of France is",
    "def fibonacci(n):",
    "Once upon a time, in a village at the foot of a mountain, there lived",
    "1, 2, 3, 5, 8,",
    "Water boils at a lower temperature on a mountain because the air above it is thinner, and so",
    "Dear reader,",
    "A list of things to take on a long walk: boots, a map, a bottle of water, " * 3,
]
ON_THE_CARD = """
import pickle, sys, flashrt, serving
step = flashrt.load(sys.argv[1], page_cache=True, page_size=4, device="cuda", strict=True)
pickle.dump(serving.serve(step, pickle.load(sys.stdin.buffer), pages=20), sys.stdout.buffer)
"""


class GenerationTest(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.out = self.scratch / "out"
        self.enterContext(torch.no_grad())

    def export(self, source, flags=""):
        with contextlib.redirect_stderr(io.StringIO()):
            export(options.parse([str(source), *flags.split(), "-o", str(self.out)], "0"))

    def assert_logits(self, served, logits_of):
        for tokens, rows in zip(SEQUENCES, served, strict=True):
            found = np.stack([rows[length + 1] for length in range(len(tokens))])
            np.testing.assert_allclose(found, logits_of(torch.tensor(tokens)[None]), 1e-4, 1e-4)

    def check_tiny(self, kind, settings, flags, simulated=False):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, **settings)
        model = transformers.AutoModelForCausalLM.from_config(config).eval()
        model.save_pretrained(self.scratch / "model")
        self.export(self.scratch / "model", f"--cache 9 {flags}")
        step = flashrt.load(self.out, page_cache=True, page_size=4, strict=True)
        self.assert_logits(serve(step, SEQUENCES), lambda ids: model(ids).logits[0])

        if simulated and (
            os.environ.get("FLASH_REQUIRE_CUDA") or (ROOT / "build/runtime/cuda").exists()
        ):
            done = subprocess.run(
                [
                    BIN / "flash-sim",
                    "--arch",
                    "sm_80",
                    "--",
                    sys.executable,
                    "-c",
                    ON_THE_CARD,
                    self.out,
                ],
                input=pickle.dumps(SEQUENCES),
                stdout=subprocess.PIPE,
                env=os.environ | {"PYTHONPATH": f"{ROOT}/python:{ROOT}/test/Python"},
                check=True,
            )
            self.assert_logits(pickle.loads(done.stdout), lambda ids: model(ids).logits[0])
        return {name: text for p in step.arguments for name, text in p.attributes.items()}

    def test_mistral(self):
        settings = LLAMA | {"sliding_window": 6}
        attributes = self.check_tiny("mistral", settings, "--dynamic length", simulated=True)
        self.assertEqual(attributes["flash.window"], "5")

    def test_gemma3(self):
        settings = LLAMA | {
            "sliding_window": 6,
            "layer_types": ["sliding_attention", "full_attention"],
        }
        flags = "--batch 2 --dynamic batch,length"
        attributes = self.check_tiny("gemma3_text", settings, flags, simulated=True)
        self.assertNotIn("flash.window", attributes)

        # Without the pass, fusing leaves each cache one copy: the concatenation that it returns.
        command = [BIN / "flash-opt", self.out / "graph.mlir", "--flash-fuse"]
        fused = subprocess.check_output(command, text=True)
        self.assertEqual(len([x for x in fused.splitlines() if "-> tensor<?x2x?x16xf32>" in x]), 4)

    def test_bloom(self):
        self.check_tiny("bloom", TINY, "--batch 2 --dynamic batch,length", simulated=True)

    def test_positions_that_count_the_mask_in_chunks_of_three(self):
        settings = TINY | {"word_embed_proj_dim": 64, "ffn_dim": 96}
        self.check_tiny("opt", settings, "--batch 2 --length 3 --dynamic length")

    def test_masks_in_several_parts(self):
        sizes = {"vocab_size": 50, "hidden_size": 64, "num_layers": 2, "num_heads": 4}
        layers = {"attention_types": [[["global", "local"], 1]], "window_size": 5}
        self.check_tiny(
            "gpt_neo", sizes | layers | {"max_position_embeddings": 64}, "--dynamic length"
        )

    def test_a_bias_that_is_cut_from_a_table(self):
        sizes = {"vocab_size": 50, "d_model": 64, "n_layers": 2, "n_heads": 4, "max_seq_len": 64}
        self.check_tiny("mpt", sizes | {"initializer_range": 0.2}, "--dynamic length")

    def test_a_scale_that_grows_with_the_position(self):
        rope = {"rope_type": "default", "rope_theta": 1e4, "llama_4_scaling_beta": 0.5}
        rope |= {"original_max_position_embeddings": 4}
        self.check_tiny("ministral3", LLAMA | {"rope_parameters": rope}, "--dynamic length")

    def test_a_mixture_of_experts(self):
        self.check_tiny("mixtral", LLAMA | {"num_local_experts": 4}, "--dynamic length")

    def test_a_cache_of_fixed_size(self):
        sys.path.append(str(ROOT / "test/Export/Inputs"))
        import static_cache

        model, _ = static_cache.three_tokens()
        empty = torch.zeros(1, 4, 32, 8)
        for factory in "three_tokens", "any_tokens":
            self.export(f"{static_cache.__file__}:{factory}")
            self.assert_logits(
                serve(flashrt.load(self.out, page_cache=True), SEQUENCES),
                lambda ids: model(ids, torch.arange(ids.shape[1]), empty, empty)[0][0],
            )

    def test_attention_that_returns_its_lse(self):
        self.check_tiny("falcon", TINY | {"alibi": True}, "--dynamic length")

    def check_pretrained(self, name):
        """Three sequences run at once, so the others join as those end, and long prompts are cut."""
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        prompts, stop = tokenizer(PROMPTS).input_ids, tokenizer.eos_token_id
        sequences = [generate.Sequence(list(p), len(p) + 8 + n) for n, p in enumerate(prompts)]
        self.export(name, "--cache 8 --dynamic length")
        cache = generate.Cache(flashrt.load(self.out, page_size=16, last_tokens=True), pages=12)
        for _ in generate.generate(cache, sequences, [stop], batch=3, chunk=20):
            pass
        self.assertEqual(sorted(cache.free), list(range(12)))
        for prompt, sequence in zip(prompts, sequences, strict=True):
            ids = torch.tensor([prompt])
            expected = model.generate(
                ids, attention_mask=torch.ones_like(ids), max_length=sequence.limit, do_sample=False
            )
            self.assertEqual(sequence.tokens, expected[0].tolist())

    def test_smollm2(self):
        self.check_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")

    def test_distilgpt2(self):
        self.check_pretrained("distilbert/distilgpt2")

    def test_the_example(self):
        folder = self.scratch / "model"
        tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
        config = transformers.AutoConfig.for_model("gpt2", **TINY | {"vocab_size": len(tokenizer)})
        model = transformers.AutoModelForCausalLM.from_config(config).eval()
        for part in tokenizer, model:
            part.save_pretrained(folder)
        places = {"XDG_CACHE_HOME": str(self.scratch), "FLASH_EXPORT_PYTHON": sys.executable}

        def run(*flags):
            command = [
                ROOT / "examples/generate.py",
                folder,
                "One",
                "Two words",
                "--tokens=3",
                *flags,
            ]
            return subprocess.run(
                command, capture_output=True, text=True, env=os.environ | places, check=False
            )

        done = run()
        self.assertEqual(done.returncode, 0, done.stderr)
        ids = model.generate(**tokenizer("Two words", return_tensors="pt"), max_new_tokens=3)
        self.assertIn(f"[2] {tokenizer.decode(ids[0])}", done.stdout)
        self.assertEqual(run("--pages=1").stderr, "error: all 1 pages of the pool are in use\n")


if __name__ == "__main__":
    unittest.main()
