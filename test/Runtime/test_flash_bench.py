"""flash-bench's outputs, its count of work, and its errors. Nothing here asserts a time."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

sys.path.insert(0, str(Path(__file__).parents[2] / "python"))
from flash_bench import report
from flash_bench.shapes import Shape


def bench(flags):
    command = [os.environ["FLASH_BENCH"], "--no-peers", "--rounds=1", "--runs=1", *flags.split()]
    return subprocess.run(command, capture_output=True, text=True, check=False)


class FlashBench(unittest.TestCase):
    def test_writes_table_json_and_chart(self):
        with tempfile.TemporaryDirectory() as folder:
            done = bench(
                "--heads 4 --kv-heads 2 --queries 9 --keys 40 --lengths 40,35 --causal --window 20 "
                f"--page-size 16 --dtype bf16 --bias --json {folder}/a.json --chart {folder}/a.svg"
            )
            self.assertEqual(done.returncode, 0, done.stderr)
            self.assertIn("| custom |", done.stdout)
            (result,) = json.loads(Path(folder, "a.json").read_text())["results"]
            self.assertEqual((result["shape"]["batch"], result["shape"]["keys"]), (2, 40))
            self.assertEqual(list(result["ms"]), ["flash"])
            self.assertIn("custom", ElementTree.parse(f"{folder}/a.svg").getroot().itertext())

    def test_loses_no_file(self):
        with tempfile.TemporaryDirectory() as folder:
            real, link = Path(folder, "real"), Path(folder, "link")
            real.write_text("old")
            link.symlink_to(real)
            self.assertIn("both name", bench(f"--queries 4 --json {real} --chart {link}").stderr)
            self.assertEqual(bench(f"--queries 4 --dropout 1 --json {real}").returncode, 1)
            self.assertEqual(real.read_text(), "old")
            self.assertEqual(bench(f"--queries 4 --json {link}").returncode, 0)
            self.assertTrue(link.is_symlink())
            self.assertIn("results", json.loads(real.read_text()))

    def test_times_the_backward_pass(self):
        done = bench("--heads 2 --queries 20 --backward --dropout 0.1")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("| custom |", done.stdout)
        self.assertEqual(Shape(1, 1, 1, 2, 3, 8, backward=True).flops(), 7 * 2 * 8 * 6)

    def test_times_an_8_bit_cache(self):
        for cache in ("i8", "f8E4M3FN"):
            done = bench(f"--queries 1 --keys 40 --page-size 16 --cache {cache}")
            self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("no backward pass", bench("--queries 4 --cache i8 --backward").stderr)
        self.assertEqual(Shape(1, 1, 1, 1, 3, 8, cache="i8").cache_bytes(), 2 * 3 * (8 + 4))

    def test_counts_only_visible_keys(self):
        shape = Shape(2, 2, 1, 3, 6, 8, causal=True, window=2, lengths=(6, 4))
        self.assertEqual(shape.flops(), 4 * 8 * 2 * ((2 + 2 + 2) + (2 + 1 + 0)))
        self.assertEqual(shape.cache_bytes(), 2 * (4 + 2) * 8 * 4)

    def test_reports_a_loss_to_the_faster_peer(self):
        result = report.Result("slow", Shape(1, 1, 1, 1, 1, 1), {})
        result.add_round({"flash": 4.0, "torch": 8.0, "openvino": 2.0, "limit": 1.0})
        self.assertRegex(report.table([result]), r"0\.50 \| +0\.25 \|$")

    def test_compares_with_the_limit_of_the_same_round(self):
        result = report.Result("drifting", Shape(1, 1, 1, 1, 1, 1), {})
        for flash, limit in [(10.0, 9.0), (20.0, 18.0), (12.0, 6.0)]:
            result.add_round({"flash": flash, "limit": limit})
        self.assertEqual((result.ms["flash"], result.of_limit()), (10.0, 0.9))

    def test_names_the_cause_of_an_error(self):
        for flags, reason in {
            "nonesuch": "unknown name 'nonesuch'",
            "--heads 4 --kv-heads 3": "3 KV heads among 4",
            "--queries 4 --width 1025": "the limits are 1024",
            "--queries 4 --dropout 1": "at least 0 and below 1",
            "--queries 4 --page-size 2 --backward": "paged keys take neither",
            "--queries 4 --json /no/folder/a.json": "no folder /no/folder",
        }.items():
            done = bench(flags)
            self.assertEqual(done.returncode, 1)
            self.assertIn(reason, done.stderr)


if __name__ == "__main__":
    unittest.main()
