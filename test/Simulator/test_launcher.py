"""The command line, the cards that it presents, and --stats."""

import json
import unittest

from launcher import flash_sim, simulate, statistics


class CommandLine(unittest.TestCase):
    def test_exit_status_is_the_commands(self):
        self.assertEqual(flash_sim("--", "sh", "-c", "exit 3").returncode, 3)

    def test_bad_input_names_its_cause(self):
        for arguments, cause in [
            (["--arch", "sm_81", "--", "true"], "unknown architecture 'sm_81'; choose from sm_70"),
            (["--seed", "-1", "--", "true"], "--seed takes a number"),
            (["--stats-json", "missing/stats.json", "--", "true"], "cannot write missing/"),
            (["--arch", "sm_80"], "no command"),
            (["--", "./missing"], "cannot run ./missing"),
        ]:
            result = flash_sim(*arguments)
            self.assertNotEqual(result.returncode, 0)
            self.assertIn(cause, result.stderr)


class Cards(unittest.TestCase):
    def attributes(self, options, numbers):
        script = f"import driver; driver.start(); print(list(map(driver.attribute, {numbers})))"
        return json.loads(simulate(options, "-c", script).stdout)

    def test_capability_and_shared_memory(self):
        for arch, kib in {
            70: 96,
            75: 64,
            80: 163,
            86: 99,
            89: 99,
            90: 227,
            100: 227,
            120: 99,
        }.items():
            found = self.attributes(["--arch", f"sm_{arch}"], [75, 76, 97])
            self.assertEqual(found, [arch // 10, arch % 10, kib * 1024])

    def test_multiprocessors(self):
        self.assertEqual(self.attributes([], [16]), [108])
        self.assertEqual(self.attributes(["--multiprocessors", 3], [16]), [3])

    def test_no_card(self):
        result = simulate(["--arch", "none"], "-c", "import driver; driver.start()")
        self.assertIn("cuInit: NO_DEVICE", result.stderr)

    def test_no_tensor_maps_before_hopper(self):
        script = "import driver as d; d.start(); print(d.encode_tensor_map(0, [8], [], [8], 0)[0])"
        self.assertEqual(simulate(["--arch", "sm_89"], "-c", script).stdout, "NOT_SUPPORTED\n")


class Statistics(unittest.TestCase):
    def test_counts_match_those_made_by_hand(self):
        run = statistics([], "run_kernel.py", "traffic", '{"grid": [1, 2, 1]}')
        per_block = {
            "blocks": 1,
            "instructions": 16 + 5 * 5,  # The last branch is not taken, but `ret` follows.
            "main_loop_instructions": 5 * 5 - 1,
            "tensor_core_instructions": 5,
            "bank_conflicts": 3 + 5 * 4 * 7,
            "main_loop_bank_conflicts": 5 * 4 * 7,
            "global_bytes_read": 2 * 32 * 4,
            "global_sectors_read": 4 + 16,
            "global_bytes_written": 32 * 8,
            "global_sectors_written": 8,
        }
        expected = {"name": "traffic"} | {key: 2 * count for key, count in per_block.items()}
        self.assertEqual(run["launches"], [expected])
        (kernel,) = run["kernels"]
        self.assertEqual({key: kernel[key] for key in expected}, expected)
        self.assertEqual(kernel["instructions_by_kind"]["mad.wide.u32"], 2 * 3)
        sites = kernel["bank_conflicts_by_instruction"]
        self.assertEqual([(s["line"], s["main_loop"]) for s in sites], [(28, False), (33, True)])
        host = run["host"]
        self.assertEqual((host["copies_to_device"], host["bytes_to_device"]), (1, 512))
        self.assertEqual((host["copies_to_host"], host["allocations"]), (1, 2))

    def test_asynchronous_copies_count_as_reads(self):
        for kernel, arch, size in [("pipeline", "sm_80", 512), ("ring", "sm_90", 1024)]:
            (launch,) = statistics(["--arch", arch], "run_kernel.py", kernel)["launches"]
            self.assertEqual(launch["global_bytes_read"], size)
            self.assertEqual(launch["global_sectors_read"], size // 32)

    def test_readable_form(self):
        text = simulate(["--stats"], "run_kernel.py", "traffic").stderr
        self.assertRegex(text, r"kernel traffic\n(.*\n)* +5  tensor core instructions\n")
        self.assertRegex(text, r"140  main loop, PTX line 33: ldmatrix")
