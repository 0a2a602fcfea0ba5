"""Memory, streams, capture, modules and tensor maps. Runs under flash-sim --arch sm_90."""

import ctypes
import math
import resource
import struct
import threading
import unittest
from ctypes import byref, c_uint64

import driver
from driver import call, make, status

NON_BLOCKING = 1


def module(target, factor):
    """PTX for `*cell = *cell * factor + digit`."""
    return f""".version 8.0
.target {target}
.address_size 64
.entry append(.param .u64 cell, .param .u32 digit) {{
  .reg .b32 %value, %digit; .reg .b64 %cell;
  ld.param.u64 %cell, [cell]; ld.param.u32 %digit, [digit];
  ld.global.u32 %value, [%cell]; mad.lo.u32 %value, %value, {factor}, %digit;
  st.global.u32 [%cell], %value;
}}""".encode()


def fat_binary(*texts, compressed=0):
    entries = b"".join(
        struct.pack("<HHIQI44x", 1, 0x101, 64, len(text), compressed) + text for text in texts
    )
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


def setUpModule():
    driver.start()


class DriverTest(unittest.TestCase):
    def setUp(self):
        self.kernel = driver.load(module("sm_75", 10).decode(), "append")
        self.cell = driver.upload(bytes(4))
        self.stream = make("cuStreamCreate", NON_BLOCKING)

    def append(self, digit, stream=0, cell=None):
        driver.launch(self.kernel, [cell or self.cell, digit], block=(1, 1, 1), stream=stream)

    def value(self):
        return driver.download(self.cell, 1, "I")[0]


class Memory(DriverTest):
    def test_starts_as_nan(self):
        for size in (8, 1 << 24):
            end = driver.allocate(size) + size
            self.assertTrue(all(math.isnan(driver.download(end - 8, 1, c)[0]) for c in "efd"))

    def test_host_cannot_read_a_device_pointer(self):
        with open("/proc/self/maps") as maps:
            ranges = [[int(end, 16) for end in line.split()[0].split("-")] for line in maps]
        self.assertFalse(any(begin <= self.cell < end for begin, end in ranges))

    def test_huge_allocation_costs_only_the_pages_used(self):
        base = driver.allocate(8 << 30)
        self.append(3, cell=base + (5 << 30))
        self.assertEqual(driver.download(base + (5 << 30), 2, "i"), [-10 + 3, -1])
        self.assertEqual(driver.download(base + (1 << 30), 1, "i"), [-1])
        self.assertLess(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, 256 << 10)
        call("cuMemFree_v2", base)

    def test_refusals(self):
        self.assertEqual(status("cuMemAlloc_v2", byref(c_uint64()), 81 << 30), "OUT_OF_MEMORY")
        self.assertEqual(status("cuMemcpyHtoD_v2", self.cell, bytes(5), 5), "INVALID_VALUE")
        call("cuMemFree_v2", self.cell)
        self.assertEqual(status("cuMemFree_v2", self.cell), "INVALID_VALUE")

    def test_a_new_thread_has_no_context(self):
        results = []
        thread = threading.Thread(target=lambda: results.append(status("cuCtxSynchronize")))
        thread.start()
        thread.join()
        self.assertEqual(results, ["INVALID_CONTEXT"])


class Streams(DriverTest):
    def test_work_is_not_done_until_it_is_waited_for(self):
        self.append(1, self.stream)
        self.assertEqual(self.value(), 0)
        call("cuStreamSynchronize", self.stream)
        self.assertEqual(self.value(), 1)

    def test_default_stream_is_ordered_with_blocking_streams(self):
        blocking = make("cuStreamCreate", 0)
        for digit, stream in enumerate([blocking, 0, blocking], start=1):
            self.append(digit, stream)
        self.assertEqual(self.value(), 123)

    def test_event_orders_only_the_work_before_it(self):
        event = make("cuEventCreate", 0)
        self.append(1, self.stream)
        call("cuEventRecord", event, self.stream)
        self.append(9, self.stream)
        call("cuStreamWaitEvent", 0, event, 0)
        self.append(2)
        self.assertEqual(self.value(), 12)

    def test_copy_to_pinned_memory_is_asynchronous(self):
        pinned = ctypes.c_int.from_address(make("cuMemAllocHost_v2", 4))
        call("cuMemcpyDtoHAsync_v2", byref(pinned), self.cell, 4, self.stream)
        self.assertEqual(pinned.value, -1)
        call("cuStreamSynchronize", self.stream)
        self.assertEqual(pinned.value, 0)


class Capture(DriverTest):
    def end_capture(self):
        graph = c_uint64()
        return status("cuStreamEndCapture", self.stream, byref(graph)), graph

    def test_graph_replays_what_was_captured(self):
        call("cuStreamBeginCapture_v2", self.stream, 0)
        self.append(1, self.stream)
        self.append(2, self.stream)
        executable = make("cuGraphInstantiateWithFlags", self.end_capture()[1], 0)
        call("cuCtxSynchronize")
        self.assertEqual(self.value(), 0)
        for _ in range(2):
            call("cuGraphLaunch", executable, self.stream)
        call("cuStreamSynchronize", self.stream)
        self.assertEqual(self.value(), 1212)

    def test_allocating_or_waiting_invalidates_it(self):
        for entry_point in [
            ("cuMemAlloc_v2", byref(c_uint64()), 4),
            ("cuMemFree_v2", self.cell),
            ("cuMemcpyHtoD_v2", self.cell, bytes(4), 4),
            ("cuStreamSynchronize", self.stream),
            ("cuCtxSynchronize",),
        ]:
            call("cuStreamBeginCapture_v2", self.stream, 0)
            self.assertEqual(status(*entry_point), "STREAM_CAPTURE_UNSUPPORTED")
            self.assertEqual(self.end_capture()[0], "STREAM_CAPTURE_INVALIDATED")


class Modules(DriverTest):
    def test_newest_ptx_that_the_card_can_run_is_chosen(self):
        for targets, chosen in [(["sm_75", "sm_80", "sm_100"], 1), (["sm_90a", "sm_90"], 0)]:
            image = fat_binary(*(module(target, 100 + i) for i, target in enumerate(targets)))
            self.kernel = make("cuModuleGetFunction", make("cuModuleLoadData", image), b"append")
            self.cell = driver.upload(struct.pack("I", 1))
            self.append(0)
            self.assertEqual(self.value(), 100 + chosen)

    def test_unusable_images(self):
        for image, result in [
            (module("sm_100", 1), "NO_BINARY_FOR_GPU"),
            (fat_binary(module("sm_80", 1), compressed=1), "INVALID_PTX"),
            (module("sm_80", 1)[:-1], "INVALID_PTX"),
            (b"\x7fELF", "INVALID_PTX"),
            (b"", "INVALID_PTX"),
        ]:
            self.assertEqual(status("cuModuleLoadData", byref(c_uint64()), image), result)


class TensorMaps(DriverTest):
    def test_documented_limits(self):
        valid = {
            "address": self.cell,
            "sizes": [64, 9],
            "strides": [128],
            "box": [64, 256],
            "swizzle": 3,
        }
        self.assertEqual(driver.encode_tensor_map(**valid)[0], "SUCCESS")
        for change in [
            {"offset": 32},
            {"address": self.cell + 8},
            {"sizes": [64, 0]},
            {"sizes": [64, 2**32 + 1]},
            {"strides": [136]},
            {"strides": [2**40]},
            {"box": [64, 257]},
            {"box": [60, 8]},
            {"swizzle": 2},
            {"sizes": [8] * 6, "strides": [16] * 5, "box": [8] * 6},
        ]:
            self.assertEqual(driver.encode_tensor_map(**valid | change)[0], "INVALID_VALUE", change)
