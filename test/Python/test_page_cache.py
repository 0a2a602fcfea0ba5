"""--flash-page-cache: a decoder gives each token the same logits before and after the pass."""

import dataclasses
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

import flashrt
import numpy as np
from decoders import CAPACITY, VOCABULARY, Decoder
from flashrt._library import library_path
from serving import serve

SEQUENCES = [np.random.default_rng(n).integers(VOCABULARY, size=n) for n in (23, 1, 9, 30)]


class PageCacheTest(unittest.TestCase):
    def setUp(self):
        self.path = Path(self.enterContext(tempfile.TemporaryDirectory()), "decoder.mlir")

    def load(self, decoder, **options):
        self.path.write_text(decoder.text())
        return flashrt.load(self.path, optimize=False, **options)

    def paged(self, decoder, **options):
        return self.load(decoder, page_cache=True, page_size=4, **options)

    def transform(self, decoder, *flags):
        self.path.write_text(decoder.text())
        command = [library_path().parents[1] / "bin/flash-opt", self.path, *flags]
        return subprocess.run(command, capture_output=True, text=True, check=True)

    def assert_same(self, decoder, tolerance=2e-5, **options):
        source = dataclasses.replace(decoder, last_only=False)
        before = self.load(source)
        step = self.paged(decoder, **options)
        for tokens, rows in zip(SEQUENCES, serve(step, SEQUENCES), strict=True):
            expected = source.run(before, tokens)
            self.assertIn(len(tokens), rows)
            for length, row in rows.items():
                np.testing.assert_allclose(row, expected[length - 1], tolerance, tolerance)
        return step

    def test_shapes(self):
        for batch, count in (1, 1), (None, 1), (1, None), (None, None), (3, 3):
            with self.subTest(batch=batch, count=count):
                self.assert_same(Decoder(batch, count, padding=True))

    def test_a_mask_that_is_longer_than_the_cache(self):
        self.assert_same(Decoder(padding=True, counts_mask=True))

    def test_caches_that_are_updated(self):
        for decoder in (
            Decoder(2, 3, "insert"),
            Decoder(None, 1, "select", mask="none", padding=True),
            Decoder(2, 2, "scatter", mask="window"),
            Decoder(1, 1, "scatter", bias="alibi"),
        ):
            with self.subTest(decoder):
                step = self.assert_same(decoder)
        with self.assertRaisesRegex(flashrt.GraphError, f"at most {CAPACITY} tokens"):
            serve(step, [np.zeros(CAPACITY + 1, np.int64)])

    def test_masks_and_biases(self):
        for decoder, clause in (
            (Decoder(mask="window"), "window<left = 4>"),
            (Decoder(None, None, mask="window", bias="alibi"), "slopes("),
            (Decoder(mask="first keys and window"), "functions("),
            (Decoder(None, None, bias="curve"), "functions("),
        ):
            with self.subTest(decoder):
                self.assert_same(decoder)
                text = self.transform(decoder, "--flash-page-cache").stdout
                self.assertIn(clause, text)
                self.assertEqual("functions(" in text, clause == "functions(")
                self.assertEqual("flash.window = 4" in text, decoder.mask == "window")

    def test_a_window_needs_few_pages(self):
        step = self.paged(Decoder(mask="window"))
        (rows,) = serve(step, [np.arange(400) % VOCABULARY], pages=6)
        self.assertTrue(np.isfinite(rows[400]).all())

    def test_latent_values_have_no_pool(self):
        step = self.assert_same(Decoder(None, None, latent=True))
        pools = [p.attributes["flash.role"] for p in step.arguments if p.in_place]
        self.assertEqual(pools, ["key_pool", "key_pool"])

    def test_last_tokens(self):
        self.assert_same(Decoder(), last_tokens=True)
        self.assert_same(Decoder(None, None, last_only=True))

    def test_decomposed(self):
        with self.assertWarnsRegex(UserWarning, "paged_attention is decomposed"):
            self.assert_same(Decoder(None, 1, mask="window", bias="curve"), withhold="kernels")

    def test_eight_bits(self):
        """A key is within half a step of 1/127 of its largest element, or within 1/16 of itself."""
        for kind, tolerance in ("i8", 0.1), ("f8E4M3FN", 0.5):
            with self.subTest(kind):
                step = self.assert_same(Decoder(), tolerance, cache_type=kind)
                sizes = [p.dtype.itemsize for p in step.arguments if p.in_place]
                self.assertEqual(sizes, [1, 4] * 4)

    def test_no_pool_is_allocated_or_copied(self):
        for options in "", " cache-type=i8":
            flags = [f"--flash-pipeline=page-cache page-size=7 lower=false{options}"]
            flags += ["--flash-host-tensors", "--flash-host-bufferize"]
            text = self.transform(Decoder(None, None), *flags).stdout
            self.assertEqual(len(re.findall(r"cache_append.*memref<\?x2x7x8x", text)), 4)
            self.assertNotRegex(text, r"memref\.(alloc|copy).*x7x")

    def test_what_cannot_be_proved_stays(self):
        for decoder, why in (
            (Decoder(1, None, mask="none"), "not provably causal"),
            (Decoder(1, 1, "insert", mask="none"), "not provably causal"),
            (Decoder(1, 3, fault="place in the call"), "place in the call"),
            (Decoder(1, None, fault="mixes tokens"), "across tokens"),
            (Decoder(2, 1, fault="mixes sequences"), "across sequences"),
            (Decoder(fault="returns the old cache"), "values are not returned whole"),
            (Decoder(fault="returns a changed cache"), "values are not returned whole"),
            (Decoder(fault="reads the cache"), "result 5 needs argument 1, which is a cache"),
        ):
            with self.subTest(decoder):
                done = self.transform(decoder, "--flash-page-cache")
                self.assertRegex(done.stderr, f"remark: the cache is not paged: .*{why}")
                self.assertEqual(done.stdout, self.transform(decoder).stdout)

    def test_bad_tables(self):
        step = self.paged(Decoder())
        pools = [np.zeros((2, *p.shape[1:]), p.dtype) for p in step.arguments if p.in_place]
        for starts, table, lengths, why in (
            ([0, 3], [[0]], [3, 3], "one entry more"),
            ([0, 3], [[0], [1]], [3], "a row for each"),
            ([1, 3], [[0]], [3], "begin at 0"),
            ([0, 2], [[0]], [3], "end at the number of tokens"),
            ([0, 4, 3], [[0], [1]], [4, 4], "not decrease"),
            ([0, 3], [[0]], [2], "count the new tokens"),
            ([0, 3], [[0]], [5], "sequence 0"),
            ([0, 3], [[2]], [3], "sequence 0"),
        ):
            with self.subTest(why), self.assertRaisesRegex(flashrt.GraphError, why):
                tables = (np.array(x, np.int32) for x in (starts, table, lengths))
                step(np.zeros(3, np.int64), *tables, *pools)
        self.assertFalse(any(pool.any() for pool in pools))
