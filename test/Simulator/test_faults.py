"""Each fault is one edit to a kernel of kernels/, which as written runs cleanly."""

import json
import re
import unittest

from launcher import FAULT, simulate

ARCHITECTURES = {"exchange": "sm_75", "pipeline": "sm_80", "ring": "sm_90"}
MULTIPLY = "wgmma.mma_async"
TMA = "cp.async.bulk.tensor"
WAIT = "wgmma.wait_group.sync.aligned 0;"
RELEASE = "mbarrier.arrive.shared.b64 _, [%barriers+2576];"


def run(kernel, options=(), **changes):
    options = ["--arch", ARCHITECTURES[kernel], *options]
    return simulate(options, "run_kernel.py", kernel, json.dumps(changes))


class FaultTest(unittest.TestCase):
    kernel = ""

    def passes(self, options=(), **changes):
        result = run(self.kernel, options, **changes)
        self.assertEqual(result.returncode, 0, result.stderr)

    def stops(self, edits, message, instruction, thread=0):
        """The fault must not depend on the order of warps; where it is first seen does."""
        result = run(self.kernel, edits=edits)
        self.assertEqual(result.returncode, FAULT, result.stderr)
        self.assertIn(message, result.stderr)
        place = f"in kernel {self.kernel}, block (0,0,0), thread ({thread},0,0)\n  at PTX line "
        self.assertRegex(result.stderr, rf"{re.escape(place)}\d+: .*{re.escape(instruction)}")
        self.assertEqual(run(self.kernel, ["--seed", 2], edits=edits).returncode, FAULT)
        return result.stderr

    def passes_in_any_order(self):
        for seed in range(4):
            self.passes(["--seed", seed])


class Exchange(FaultTest):
    kernel = "exchange"

    def test_as_written(self):
        self.passes_in_any_order()

    def test_unknown_instruction(self):
        text = self.stops({"and.b32": "nand.b32"}, "unknown instruction", "nand.b32")
        self.assertIn("PTX line 23:", text)

    def test_unknown_modifier(self):
        self.stops({"ld.global.u32": "ld.global.mmio.u32"}, "modifier .mmio", "ld.global.mmio")

    def test_global_out_of_bounds(self):
        message = "offset 256 of an allocation of 256 bytes"
        self.stops({"[%in]": "[%in+4]"}, message, "ld.global", thread=63)
        self.stops({"[%out]": "[%out+-4]"}, "offset -4 of an allocation", "st.global")

    def test_shared_out_of_bounds(self):
        edits = {"[%own], %value": "[%own+4], %value"}
        self.stops(edits, "out-of-bounds access", "st.shared.u32", thread=63)

    def test_local_and_parameter_out_of_bounds(self):
        self.stops({"[stack+4], %value": "[stack+8], %value"}, "out-of-bounds", "st.local")
        self.stops({"[output]": "[output+8]"}, "out-of-bounds", "ld.param")

    def test_misaligned(self):
        self.stops({"[%in]": "[%in+2]"}, "misaligned access: global", "ld.global")
        self.stops({"[%own+2]": "[%own+1]"}, "misaligned access: shared", "st.shared.u16")

    def test_read_races_with_write(self):
        # Warp 0 reads before warp 1 has run, so it is the write that finds the race.
        text = self.stops({"bar.sync 0; // filled": ""}, "shared-memory race", "st.shared", 32)
        self.assertRegex(text, r"other access is by thread \(31,0,0\), PTX line \d+: ld.shared")

    def test_write_races_with_read(self):
        self.stops({"bar.sync 0; // drained": ""}, "this read after a write", "ld.shared", 32)

    def test_writes_race(self):
        self.stops({"[%own+2]": "[%own]"}, "this write after a write", "st.shared.u16")

    def test_lanes_of_one_warp_race(self):
        self.stops({"bar.warp.sync -1;": ""}, "shared-memory race", "ld.shared")

    def test_lane_overwrites_what_its_whole_warp_read(self):
        both = "ld.shared.u32 %mirror, [tile]; setp.eq.u32 %odd, %thread, 0;"
        edits = {"ret;": f"bar.sync 0; setp.lt.u32 %odd, %thread, 32; @%odd {both} STORE; ret;"}
        store = "@%odd st.shared.u32 [tile], 5"
        self.passes(edits=edits | {"STORE": f"bar.warp.sync -1; {store}"})
        self.stops(edits | {"STORE": store}, "this write after a read", store)

    def test_barrier_never_fills(self):
        edits = {"bar.sync 0; // filled": "bar.sync 0, 96;"}
        self.assertIn("barrier 0 has 64 of 96", self.stops(edits, "deadlock", "bar.sync"))

    def test_divergent_barrier(self):
        split = "@%odd bra Odd; bar.sync 0; bra Joined; Odd: bar.sync 0; Joined:"
        self.stops({"bar.sync 0; // filled": split}, "deadlock: the warp has diverged", "bar.sync")

    def test_skipped_warp_barrier(self):
        self.stops({"bar.warp.sync": "@!%odd bar.warp.sync"}, "deadlock", "bar.warp.sync", 1)

    def test_endless_spin(self):
        spin = "Spin: ld.volatile.global.u32 %value, [%out]; bra Spin; ret;"
        self.stops({"ret;": spin}, "deadlock: no warp can go on", "bra Spin")

    def test_trap(self):
        self.stops({"ret;": "@%odd trap;"}, "trap", "trap", thread=1)

    def test_seed_changes_which_warp_runs_first(self):
        runs = [run("exchange", ["--seed", s], edits={"ret;": "trap;"}) for s in range(1, 7)]
        threads = {re.search(r"thread \((\d+)", result.stderr)[1] for result in runs}
        self.assertEqual(threads, {"0", "32"})

    def test_launch_limits(self):
        room = 64 * 1024 - 256
        self.passes(shared=48 * 1024 - 256)
        self.passes(shared=room, opt_in=room)
        for changes, reason in [
            ({"block": (64, 17, 1)}, "1088 threads"),
            ({"block": (1, 1, 65)}, "block's z must be 1 to 64"),
            ({"grid": (1, 65536, 1)}, "grid's y must be 1 to 65535"),
            ({"grid": (0, 1, 1)}, "grid's x"),
            ({"shared": 48 * 1024}, "49152 bytes of dynamic shared memory"),
            ({"shared": room + 1, "opt_in": room + 1}, "a block at most 65536"),
            ({"edits": {"output)": "output) .maxntid 32"}}, "at most 32 are allowed"),
        ]:
            result = run(self.kernel, **changes)
            self.assertEqual(result.returncode, FAULT, changes)
            self.assertRegex(result.stderr, f"limits of sm_75: .*{reason}.*\n  in kernel exchange")


class Pipeline(FaultTest):
    kernel = "pipeline"
    message = "read of an asynchronous copy not yet waited for"

    def test_as_written(self):
        self.passes_in_any_order()

    def test_no_wait(self):
        self.stops({"cp.async.wait_group 1;": ""}, self.message, "[%mirror]")

    def test_wait_leaves_the_group_in_flight(self):
        self.stops({"wait_group 0": "wait_group 1"}, self.message, "[%mirror+256]")

    def test_copy_never_committed(self):
        edits = {"cp.async.commit_group; // second": "", "wait_group 1": "wait_group 0"}
        self.stops(edits, self.message, "[%mirror+256]")

    def test_wait_after_the_barrier(self):
        edits = {
            "cp.async.wait_group 0;": "bar.sync 0;",
            "bar.sync 0; // second": "cp.async.wait_all;",
        }
        self.stops(edits, self.message, "[%mirror+256]")

    def test_source_out_of_bounds(self):
        self.stops({"[%in+256]": "[%in+260]"}, "out-of-bounds access", "cp.async", thread=63)

    def test_uncalibrated_form(self):
        edits = {"[%in], 4;": "[%in], 4, 2;"}
        self.stops(edits, "no calibration case covers 'cp.async, partly zeros'", "cp.async")
        self.passes(["--lenient"], edits=edits)


class Ring(FaultTest):
    kernel = "ring"

    def test_as_written(self):
        self.passes_in_any_order()

    def test_missing_proxy_fence(self):
        self.stops({"fence.proxy.async;": ""}, "missing proxy fence", MULTIPLY)

    def test_proxy_fence_may_follow_the_barrier(self):
        self.passes(
            edits={"fence.proxy.async;": "", "1, 128;\n  mov": "1, 128; fence.proxy.async; mov"}
        )

    def test_missing_wgmma_fence(self):
        self.stops({"wgmma.fence.sync.aligned;": ""}, "missing wgmma fence", MULTIPLY)

    def test_accumulator_written_after_the_fence(self):
        edits = {"wgmma.fence.sync.aligned;": "wgmma.fence.sync.aligned; add.f32 %d3, %d3, 0.0;"}
        self.stops(edits, "missing wgmma fence", MULTIPLY)

    def test_missing_wgmma_wait(self):
        self.stops({WAIT: ""}, "missing wgmma wait: accumulator read too early", "add.f32")

    def test_wait_leaves_the_accumulator_in_flight(self):
        self.stops({"aligned 0;": "aligned 1;"}, "accumulator read too early", "add.f32")
        self.stops({"wgmma.commit_group.sync.aligned;": ""}, "read too early", "add.f32")

    def test_accumulator_read_through_a_copy(self):
        edits = {WAIT: f"mov.f32 %sum, %d0; abs.f32 %sum, %sum; {WAIT}"}
        self.stops(edits, "accumulator read too early", "abs.f32")

    def test_a_fragment_overwritten_in_flight(self):
        edits = {"}, %a, %b, 1, 1, 1, 0, 0;": "}, {%ones, %ones, %ones, %ones}, %b, 1, 1, 1, 0;"}
        self.passes(edits=edits)
        edits[WAIT] = f"mov.b32 %ones, 0; {WAIT}"
        self.stops(edits, "A fragment written too early", "mov.b32 %ones")

    def test_slot_released_before_the_product_ends(self):
        edits = {f"{WAIT}\n  {RELEASE}": f"{RELEASE} {WAIT}"}
        self.stops(edits, "overwritten while in use", TMA, thread=128)

    def test_slot_refilled_without_waiting(self):
        edits = {"[%barriers+2576], %parity;": "[%barriers+2560], %parity;"}
        self.stops(edits, "overwritten while in use", TMA, thread=128)

    def test_consumer_keeps_the_old_phase(self):
        edits = {"shr.u32 %parity, %tile, 1; // consumer": "mov.u32 %parity, 0;"}
        self.stops(edits, "wrong barrier phase?", MULTIPLY, thread=96)

    def test_producer_starts_in_the_wrong_phase(self):
        text = self.stops({"xor.b32 %parity, %parity, 1;": ""}, "deadlock", "try_wait")
        self.assertIn("is in phase 0, which lacks 128 arrivals", text)

    def test_wrong_transaction_count(self):
        text = self.stops({"2560], 256;": "2560], 512;"}, "deadlock", "try_wait")
        self.assertIn("lacks 0 arrivals and 256 bytes", text)

    def test_tile_read_before_it_lands(self):
        self.stops({"2560], 256;": "2560], 0;"}, "asynchronous copy not yet waited for", MULTIPLY)

    def test_mbarrier_used_before_it_is_initialised(self):
        self.stops({"bar.sync 0;": ""}, "shared-memory race", "try_wait", thread=128)
        edits = {"@%first mbarrier.init.shared.b64 [%base+2584], 128;": ""}
        self.stops(edits, "not initialised", "try_wait", thread=128)

    def test_misaligned_tile(self):
        self.stops({"[%at+2048]": "[%at+2064]"}, "misaligned access", TMA, thread=128)

    def test_registers_that_nobody_gives_up(self):
        text = self.stops({"u32 216": "u32 224"}, "deadlock", "bar.sync 1")
        self.assertRegex(text, r"warp 3 waits at PTX line \d+: setmaxnreg.inc")

    def test_setmaxnreg_in_the_wrong_direction(self):
        self.stops({"u32 216": "u32 120"}, "cannot raise 128 registers to 120", "setmaxnreg")
