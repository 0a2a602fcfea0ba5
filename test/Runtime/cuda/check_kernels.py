#!/usr/bin/env python3
"""Runs the CUDA backend under flash-sim. CTest names a class to run."""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

BUILD = Path(os.environ.get("FLASH_BUILD", "build"))
TOOLS = Path(__file__).resolve().parents[3] / "tools"
SUITE = [BUILD / "bin/flashrt-conformance", "--device", "cuda"]
TRAINING = ["gradient/", "dropout"]
PREPARING = {"check_tables", "key_norms", "span_segments", "bound_tiles", "map_tiles"}
PREPARING |= {"find_real_keys", "plan_splits"}
CACHES = ["quantized/", "latent/", "append/", "tokens/"]
INFERENCE = [word for name in TRAINING + CACHES for word in ("--skip", name)]


def run(command, **variables):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("FLASHRT_CUDA_")}
    environment |= {f"FLASHRT_CUDA_{name.upper()}": value for name, value in variables.items()}
    return subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def under(arch, *options):
    return [BUILD / "bin/flash-sim", "--arch", arch, *options, "--"]


class Simulated(unittest.TestCase):
    def simulate(self, arch, *selection, seed=1, multiprocessors=None, worst=False, **variables):
        """Holds the selected conformance tests to pass, none skipped, and returns the counts."""
        with tempfile.NamedTemporaryFile("r") as counts:
            options = [
                "--seed",
                str(seed),
                "--stats-json",
                counts.name,
                *["--worst-rounding"] * worst,
            ]
            if multiprocessors:
                options += ["--multiprocessors", str(multiprocessors)]
            result = run([*under(arch, *options), *SUITE, *selection], **variables)
            self.assertEqual(result.returncode, 0, result.stdout)
            self.assertNotIn("skipped", result.stdout)
            print(arch, *selection, *variables.values(), "->", result.stdout.strip(), flush=True)
            return json.load(counts)

    def assertRan(self, counts, names):
        """These are the kernels that compute attention, and those that merge their results."""
        ran = {kernel["name"] for kernel in counts["kernels"]} - PREPARING
        self.assertEqual(ran, set(names.split()))


class Sm75(Simulated):
    def test_conformance(self):
        self.assertRan(
            self.simulate("sm_75", *INFERENCE), "turing_64 turing_128 turing_256 plain merge"
        )


class Sm80(Simulated):
    def test_conformance(self):
        # Cases this small would not fill the card with tall tiles, so they are asked for.
        self.assertRan(
            self.simulate("sm_80", *INFERENCE, seed=2, kernel="tall"),
            "ampere_32_tall ampere_64_tall ampere_96_tall ampere_128_tall ampere_256_tall "
            "ampere_32 ampere_64 ampere_96 ampere_128 ampere_192 ampere_256 plain merge",
        )


class Sm86(Simulated):
    def test_conformance(self):
        self.assertRan(
            self.simulate("sm_86", *INFERENCE, seed=3, worst=True),
            "ampere_32 ampere_64 ampere_96 ampere_128 ampere_192 ampere_256_lean plain merge",
        )


class Sm90(Simulated):
    HOPPER = "hopper_64 hopper_96 hopper_128 hopper_256"

    def test_conformance(self):
        """With few multiprocessors, even small cases give a block several work items."""
        for seed, multiprocessors in ((1, 3), (7, 132)):
            options = {"seed": seed, "multiprocessors": multiprocessors, "kernel": "hopper"}
            counts = self.simulate(
                "sm_90", *INFERENCE, "--skip", "/f32", worst=seed == 7, **options
            )
            names = {kernel["name"] for kernel in counts["kernels"]}
            self.assertLessEqual(set(self.HOPPER.split()), names)

    def test_blocks_persist_on_a_whole_card(self):
        counts = self.simulate("sm_90", "--big", "cuda/persistent/", hopper="1")
        self.assertRan(counts, "hopper_64 hopper_96 hopper_256")
        self.assertEqual({k["blocks"] for k in counts["launches"] if "hopper" in k["name"]}, {132})

    def test_warp_orders(self):
        for seed in range(2, 6):
            counts = self.simulate(
                "sm_90", "cuda/tiles/", seed=seed, multiprocessors=seed // 2, kernel="hopper"
            )
            self.assertRan(counts, self.HOPPER)


class Training(Simulated):
    """The plain kernels are the same PTX on every card, so only two cards run the f32 cases."""

    def assertRanBackward(self, counts, tilings):
        names = {kernel["name"] for kernel in counts["kernels"]}
        self.assertEqual(
            {name for name in names if name.endswith(("_dq", "_dkv", "_dbias"))},
            {f"{tiling}_{part}" for tiling in tilings.split() for part in ("dq", "dkv", "dbias")}
            - {"ampere_32_dbias", "ampere_96_dbias"},
        )
        self.assertLessEqual({"dsinks", "probabilities", "round_sums"}, names)

    def check_tensor_cores(self, arch, *selection, **options):
        counts = self.simulate(arch, *TRAINING, *selection, **options)
        self.assertRanBackward(counts, "ampere_32 ampere_64 ampere_96 ampere_128 ampere_256 plain")

    def test_sm75(self):
        self.assertRanBackward(self.simulate("sm_75", *TRAINING, seed=4), "plain")

    def test_sm80(self):
        self.check_tensor_cores("sm_80", seed=5, kernel="tall")

    def test_sm86(self):
        self.check_tensor_cores("sm_86", "--skip", "/f32", seed=6, worst=True)

    def test_sm90(self):
        """Here the backward pass starts from the Hopper kernel's output and lse."""
        self.check_tensor_cores("sm_90", "--skip", "/f32", seed=7, kernel="hopper")


class Caches(Simulated):
    """8-bit keys, values that lie in their keys, and the kernels that move tokens."""

    def check(self, arch, kernels, *selection, **options):
        counts = self.simulate(arch, *CACHES, *selection, **options)
        ran = {k["name"]: k for k in counts["kernels"]}
        for name in [*kernels.split(), "cache_append", "move_padding"]:
            self.assertEqual(ran[name]["bank_conflicts"], 0, name)

    def test_sm75(self):
        kernels = "turing_quantized_128 turing_quantized_256 turing_latent"
        self.check("sm_75", kernels, "--skip", "/f32", "--skip", "/bf16")

    def test_sm80(self):
        self.check("sm_80", "quantized_64 quantized_128 quantized_256 latent_16 latent_64", seed=2)

    def test_sm86(self):
        kernels = "quantized_64 quantized_128 quantized_256 latent_16"
        self.check("sm_86", kernels, "--skip", "/f32", seed=3, worst=True)

    def sectors(self, arch, case, kernel):
        """What the kernel with the products reads, and what all launches do."""
        launches = self.simulate(arch, "--big", f"cuda/counted/{case}/")["launches"]
        [products] = (k for k in launches if k["tensor_core_instructions"])
        self.assertIn(kernel, products["name"])
        return products["global_sectors_read"], sum(k["global_sectors_read"] for k in launches)

    def test_an_8_bit_cache_halves_the_reads(self):
        for arch, kernel in (("sm_75", "turing_128"), ("sm_90", "ampere_128")):
            for addressing in ("dense", "paged"):
                _, wide = self.sectors(arch, f"decode/{addressing}", kernel)
                _, narrow = self.sectors(arch, f"decode/i8-{addressing}", "quantized_128")
                ratio = narrow / wide
                print(f"{arch}, {addressing}: i8 reads {ratio:.3f} of what f16 does")
                self.assertLessEqual(ratio, 0.55)

    def test_latent_keys_are_read_once(self):
        for arch in ("sm_75", "sm_80"):
            for addressing in ("dense", "paged"):
                sectors = self.sectors(arch, f"decode/latent-{addressing}", "latent")
                own, total = (32 * count / (2048 * 576 * 2) for count in sectors)
                print(f"{arch}, {addressing}: {own:.3f} of the keys, {total:.3f} with the merge")
                self.assertTrue(1 <= own <= 1.15, own)  # Each part of the keys reads Q too.


class LaterCards(Simulated):
    """These run sm_80's PTX, so all that is left to test is their limits on a launch."""

    def test_widths(self):
        for arch in ("sm_89", "sm_90", "sm_100", "sm_120"):
            self.simulate(arch, "width/64/", "width/128/", "width/160/", "width/256/")


class Counts(Simulated):
    def launches(self, name, **variables):
        return self.simulate("sm_80", "--big", f"cuda/counted/{name}/", **variables)["launches"]

    def test_main_loop(self):
        for width in (64, 128):
            [plain], [causal] = (
                self.launches(f"{width}/{mask}", kernel="tall") for mask in ("plain", "causal")
            )
            for launch in (plain, causal):
                self.assertEqual(launch["name"], f"ampere_{width}_tall")
                self.assertEqual(launch["bank_conflicts"], 0)
            products = [launch["tensor_core_instructions"] for launch in (plain, causal)]
            print(f"width {width}: {products[0]} products, and {products[1]} if causal")
            self.assertEqual(products[0], 2 * 2048 * 2048 * width // (16 * 8 * 16))
            self.assertLessEqual(products[1], 0.56 * products[0])

    def test_backward_loops(self):
        for width in (64, 128):
            plain, causal = (
                self.launches(f"backward/{width}/{mask}")[-2:] for mask in ("plain", "causal")
            )
            for whole, half, part, products in zip(
                plain, causal, ("dq", "dkv"), (3, 4), strict=True
            ):
                for launch in (whole, half):
                    self.assertEqual(launch["name"], f"ampere_{width}_{part}")
                    self.assertEqual(launch["bank_conflicts"], 0)
                counts = [launch["tensor_core_instructions"] for launch in (whole, half)]
                print(f"{whole['name']}: {counts[0]} products, and {counts[1]} if causal")
                self.assertEqual(counts[0], products * 512 * 512 * width // (16 * 8 * 16))
                self.assertLessEqual(counts[1], 9 / 16 * counts[0])

    def test_grouped_decode_reads_the_cache_once(self):
        cache = 2 * (2 * 4096 * 128) * 2
        for addressing in ("dense", "paged"):
            launches = self.launches(f"decode/{addressing}")
            ratio = 32 * sum(launch["global_sectors_read"] for launch in launches) / cache
            print(f"{addressing} decode: all reads are {ratio:.3f} of K and V")
            self.assertTrue(1 <= ratio <= 1.05, ratio)
            self.assertEqual(launches[0]["bank_conflicts"], 0)

    def test_decoding_fills_its_waves(self):
        """A wave is eight blocks here, of which each batch would leave some idle."""
        for batch in (5, 10):
            blocks = self.launches(f"decode/batch-{batch}", multiprocessors=4)[0]["blocks"]
            self.assertGreaterEqual(blocks / (-(-blocks // 8) * 8), 0.9, f"{blocks} blocks")

    def test_only_the_long_sequence_is_split(self):
        """The merge writes the output of just the sequences that were split."""
        for kind in ("ragged", "padded", "loose-bound"):
            launches = {k["name"]: k for k in self.launches(f"decode/{kind}", multiprocessors=8)}
            self.assertEqual(launches["merge"]["global_bytes_written"], 8 * (32 * 2 + 4), kind)

    def test_masks_and_terms_keep_the_fast_kernels(self):
        for arch, fast in (("sm_80", "ampere_128_tall"), ("sm_90", "hopper_128")):
            products = {}
            for feature in ("none", "padding", "documents", "blocks", "function", "terms"):
                case = ("--big", f"cuda/counted/features/{feature}/")
                launches = self.simulate(arch, *case, multiprocessors=2, hopper="1")["launches"]
                [launch] = (k for k in launches if k["tensor_core_instructions"])
                self.assertEqual(launch["name"], fast)
                products[feature] = launch["tensor_core_instructions"]
            self.assertEqual(
                [count / products["none"] for count in products.values()], [1, *[0.25] * 4, 1]
            )

    def test_documents_are_sorted_without_reading_their_scores(self):
        """Reading a square of 64 by 64 scores takes a warp over 200 instructions."""
        kernels = self.simulate("sm_80", "--big", "cuda/counted/many-documents")["kernels"]
        sorting = sum(k["instructions"] for k in kernels if k["name"] in PREPARING)
        self.assertLess(sorting / (4096 // 64) ** 2, 40)

    def test_long_decode_fills_the_card(self):
        forward, _ = self.launches("decode/long")
        print(f"32,768 keys: {forward['blocks']} blocks")
        self.assertGreaterEqual(forward["blocks"], 128)


class Dispatch(Simulated):
    def assertRefused(self, result, reason):
        self.assertNotEqual(result.returncode, 0)
        self.assertIn(reason, result.stdout)

    def test_no_driver(self):
        result = run([*SUITE, "length/1/"])
        if result.returncode != 0:  # Otherwise this machine has a card.
            self.assertRegex(result.stdout, "no CUDA (driver: libcuda.so.1|card)")

    def test_no_card(self):
        self.assertRefused(run([*under("none"), *SUITE]), "no CUDA card")

    def test_old_card(self):
        self.assertRefused(run([*under("sm_70"), *SUITE]), "its compute capability is 7.0")

    def test_old_driver(self):
        result = run([*under("sm_80", "--driver-version", "12080"), *SUITE])
        self.assertRefused(result, "driver is too old: it runs CUDA 12.8")

    def test_unknown_kernel(self):
        result = run([*under("sm_80"), *SUITE, "length/1/"], kernel="volta")
        self.assertRefused(result, "'volta', which is in no kernel's name")

    def test_tall_tiles_need_a_full_card_and_room_for_two_blocks(self):
        case = "cuda/tiles/128/window"
        self.assertRan(self.simulate("sm_80", case), "ampere_128")
        self.assertRan(self.simulate("sm_80", case, multiprocessors=4), "ampere_128_tall")
        self.assertRan(self.simulate("sm_86", case, multiprocessors=4), "ampere_128")

    def test_a_finite_causal_mask_keeps_the_fast_kernels(self):
        """The launch that follows them finds every row clear, and multiplies nothing."""
        for arch, fast in (("sm_80", "ampere_128_tall"), ("sm_90", "hopper_128")):
            case = ("--big", "cuda/counted/finite-mask")
            launches = self.simulate(arch, *case, multiprocessors=2, hopper="1")["launches"]
            self.assertEqual([k["name"] for k in launches if k["tensor_core_instructions"]], [fast])

    def test_preferred_block_sizes_are_those_of_the_launch(self):
        library = ctypes.CDLL(BUILD / "lib/libflashrt.so")
        for arch in ("sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"):
            for width in (64, 128, 256):
                sizes, wide, f16 = (ctypes.c_int64 * 2)(), ctypes.c_int64(width), 1
                status = library.flashrt_preferred_block_sizes(
                    arch.encode(), f16, wide, wide, sizes
                )
                self.assertEqual(status, 0)
                case = ("--big", f"cuda/counted/one-step/{width}/")
                launch = self.simulate(arch, *case, multiprocessors=1)["launches"][0]
                products = (
                    launch["tensor_core_instructions"] * 16 * 8 * (8 if arch == "sm_75" else 16)
                )
                observed = [384 / launch["blocks"], products / (2 * 384 * width)]
                self.assertEqual(list(sizes), observed, f"{arch}, width {width}")

    def test_hopper_refuses_to_start_with_too_few_registers(self):
        command = [*under("sm_90", "--registers", "160"), *SUITE, "cuda/tiles/128/window"]
        result = run(command, kernel="hopper")
        self.assertRefused(
            result, "hopper_128 needs 168 registers a thread, but was compiled to 160"
        )

    def test_hopper_is_an_option(self):
        case = "cuda/tiles/128/window"
        self.assertRan(self.simulate("sm_90", case), "ampere_128")
        self.assertRan(self.simulate("sm_90", case, kernel="128"), "ampere_128_tall")
        self.assertRan(self.simulate("sm_90", "cuda/graph/decode", hopper="1"), "ampere_32 merge")
        self.assertRan(self.simulate("sm_90", case, hopper="1"), "ampere_128")  # Too few items.
        counts = self.simulate("sm_90", case, multiprocessors=2, hopper="1")
        self.assertEqual(
            [(k["name"], k["blocks"]) for k in counts["launches"]], [("hopper_128", 2)]
        )


class GpuCheck(unittest.TestCase):
    """The parts of tools/gpu-check that need no card."""

    def check(self, arch, *arguments, skip=("sanitize", "time", "model"), build=BUILD):
        command = [*under(arch), TOOLS / "gpu-check", "--build", build, "--out", self.out]
        result = run([*command, *(f"--skip={step}" for step in ("build", *skip)), *arguments])
        self.assertEqual((self.out / "gpu-check.log").read_text(), result.stdout)
        return result, json.loads((self.out / "results.json").read_text())

    def setUp(self):
        self.out = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def test_verdict(self):
        result, saved = self.check("sm_90", "length/65/f16")
        self.assertEqual(result.returncode, 0, result.stdout)
        self.assertRegex(saved["steps"]["conformance, hopper kernels"], "^passed")
        result, saved = self.check("sm_80", "no such test")
        self.assertEqual(result.returncode, 1, result.stdout)
        self.assertRegex(result.stdout, "conformance, default kernels +FAILED")
        self.assertEqual(saved["complaints"]["conformance, tall kernels"], ["0 passed, 0 failed"])

    def test_a_step_that_is_stopped_names_its_test(self):
        result, _ = self.check("sm_75", "--time-limit=0")
        self.assertEqual(result.returncode, 1, result.stdout)
        self.assertRegex(result.stdout, r"stopped in \w+/(.|\n)*FAILED to end in time")

    def script(self, name, text):
        path = self.out / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)

    def sanitize(self, arch, sanitizer, *arguments, skip=("test",), **options):
        self.script("compute-sanitizer", f'case "$*" in {sanitizer} esac')
        self.script("nvcc", "")  # The sanitizer beside nvcc is the one that runs.
        with mock.patch.dict(os.environ, PATH=f"{self.out}{os.pathsep}{os.environ['PATH']}"):
            return self.check(arch, *arguments, skip=("time", "model", *skip), **options)

    def test_a_sanitizers_complaint_loses_nothing_else(self):
        result, saved = self.sanitize("sm_80", "*memcheck*) echo Invalid read; exit 1;;")
        self.assertEqual(result.returncode, 1, result.stdout)
        self.assertEqual(saved["complaints"], {"memcheck, tall kernels": ["Invalid read"]})
        self.assertRegex(saved["steps"]["synccheck, tall kernels"], "^passed")

    def test_a_slow_sanitizer_fails_only_if_it_has_complained(self):
        slow = '*{}*) echo "========= {}"; exec sleep 60;;'.format
        stand_in = slow("memcheck", "COMPUTE-SANITIZER") + slow("racecheck", "Error: Race reported")
        _, saved = self.sanitize("sm_80", stand_in, "--time-limit=10")
        self.assertRegex(saved["steps"]["memcheck, tall kernels"], "^unfinished")
        self.assertRegex(saved["steps"]["racecheck, tall kernels"], "^FAILED")

    def test_hopper_goes_on_if_it_is_inexact_but_not_if_it_breaks_off(self):
        for said, goes_on in (
            ("FAIL a: inexact\n1 passed, 1 failed", True),
            ("FAIL a: cuLaunchKernel failed with error 700\n1 passed, 1 failed", False),
            ("Segmentation fault", False),
        ):
            suite = f'[ "$FLASHRT_CUDA_KERNEL" != hopper ] || {{ echo "{said}"; exit 1; }}'
            self.script("bin/flashrt-conformance", suite)
            _, saved = self.sanitize("sm_90", "", skip=(), build=self.out)
            self.assertEqual("memcheck, hopper kernels" in saved["steps"], goes_on, said)

    def test_the_model_runs_beside_the_compiler_or_is_skipped(self):
        self.script("bin/flashrt-conformance", "")
        (self.out / "lib").mkdir()
        (self.out / "torch.py").write_text("raise SystemExit('the model has started')")
        bridge, others = self.out / "bridge.so", ("test", "time", "sanitize")
        result, saved = self.check("sm_80", "--bridge", bridge, skip=others, build=self.out)
        self.assertEqual(
            (result.returncode, saved["steps"]["a compiled model"][:7]), (0, "skipped")
        )
        bridge.write_text("compiler")
        with mock.patch.dict(os.environ, PYTHONPATH=str(self.out)):
            result, saved = self.check("sm_80", "--bridge", bridge, skip=others, build=self.out)
        self.assertEqual((self.out / "lib/libflashbridge.so").read_text(), "compiler")
        self.assertEqual(saved["complaints"], {"a compiled model": ["the model has started"]})
        self.assertEqual(result.returncode, 1)


def skip(reason):
    required = os.environ.get("FLASH_REQUIRE_CUDA") == "1"
    print("FLASH_REQUIRE_CUDA is 1, but" if required else "skipped:", reason)
    sys.exit(1 if required else 77)


def main():
    if os.environ.get("FLASH_BUILT_CUDA") == "0":
        skip("the CUDA backend, which needs nvcc, was not built")
    outcome = unittest.main(exit=False).result
    if not outcome.wasSuccessful():
        sys.exit(1)
    if outcome.skipped:
        skip(outcome.skipped[0][1])


if __name__ == "__main__":
    main()
