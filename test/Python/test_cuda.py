"""Tensors on a card, from a small DLPack producer over the driver. CTest runs it under flash-sim."""

import ctypes
import unittest
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_size_t, c_void_p

import flashrt
import numpy as np
from flashrt._dlpack import read
from formula import assert_close, attend, distances, noise

DRIVER = ctypes.CDLL("libcuda.so.1")
STREAM = c_void_p()
NON_BLOCKING = 1


def driver(function, *arguments):
    status = getattr(DRIVER, function)(*arguments)
    assert status == 0, f"{function} gave {status}"


def setUpModule():
    context = c_void_p()
    driver("cuInit", 0)
    driver("cuDevicePrimaryCtxRetain", byref(context), 0)
    driver("cuCtxSetCurrent", context)
    driver("cuStreamCreate", byref(STREAM), NON_BLOCKING)


class OnCard:
    def __init__(self, array):
        self.host, self.address, self.streams = np.array(array, order="C"), c_void_p(), []
        self.copy = (c_void_p(self.host.ctypes.data), c_size_t(self.host.nbytes))
        driver("cuMemAlloc_v2", byref(self.address), self.copy[1])
        driver("cuMemcpyHtoD_v2", self.address, *self.copy)

    @staticmethod
    def zeros(shape, dtype):
        return OnCard(np.zeros(shape, dtype))

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        """NumPy's capsule for the host's copy, redirected to the card."""
        self.streams.append(stream)
        capsule = self.host.__dlpack__()
        tensor = read(capsule)[0]
        tensor.data, tensor.device_type = self.address.value, 2
        return capsule

    def fetch(self, stream=None):
        driver("cuStreamSynchronize", stream)
        driver("cuMemcpyDtoH_v2", self.copy[0], self.address, self.copy[1])
        return self.host


class Cuda(unittest.TestCase):
    def setUp(self):
        self.arrays = [noise(1, heads, 9, 64, dtype=np.float16) for heads in (2, 1, 1)]
        self.tensors = [OnCard(array) for array in self.arrays]
        self.expected = attend(*self.arrays, visible=distances(9, 9) >= 0)[0]
        self.options = {"causal": True, "allocate": OnCard.zeros}

    def test_the_callers_stream(self):
        # Only work on the captured stream joins the graph, and none of it runs until the launch.
        out, graph, ready = OnCard.zeros((1, 2, 9, 64), "float16"), c_void_p(), c_void_p()
        flashrt.kernel_name(*self.tensors)
        driver("cuStreamBeginCapture_v2", STREAM, 2)
        flashrt.attention(*self.tensors, out=out, stream=STREAM.value, **self.options)
        driver("cuStreamEndCapture", STREAM, byref(graph))
        self.assertEqual(self.tensors[0].streams, [1, STREAM.value])
        self.assertFalse(out.fetch().any())
        driver("cuGraphInstantiateWithFlags", byref(ready), graph, ctypes.c_uint64(0))
        driver("cuGraphLaunch", ready, STREAM)
        assert_close(out.fetch(STREAM), self.expected, 2e-3)

    def test_a_thread_with_no_context(self):
        out = OnCard.zeros((1, 2, 9, 64), "float16")
        with ThreadPoolExecutor(1) as pool:
            pool.submit(flashrt.attention, *self.tensors, out=out, causal=True).result()
        assert_close(out.fetch(), self.expected, 2e-3)

    def test_long_keys_get_a_workspace(self):
        query, cache = noise(1, 1, 1, 64, dtype=np.float16), noise(1, 1, 4096, 64, dtype=np.float16)
        made = []

        def allocate(shape, dtype):
            made.append(OnCard.zeros(shape, dtype))
            return made[-1]

        flashrt.attention(OnCard(query), OnCard(cache), OnCard(cache), allocate=allocate)
        output, workspace = made
        assert_close(output.fetch(), attend(query, cache, cache)[0], 2e-3)
        self.assertTrue(workspace.fetch().any())

    def test_backward_with_dropout(self):
        def gradients(move, **options):
            qkv, upstream = [move(array) for array in self.arrays], move(self.arrays[0])
            options |= {"dropout": 0.25, "dropout_seed": move(np.array([5, 0]))}
            saved = flashrt.attention_with_lse(*qkv, **options)
            return flashrt.attention_backward(*qkv, *saved, upstream, **options)[:3]

        on_card = gradients(OnCard, allocate=OnCard.zeros)
        staged = gradients(np.asarray, device="cuda")
        for index, expected in enumerate(gradients(np.asarray, device="reference")):
            assert_close(on_card[index].fetch(), expected, 4e-3)
            assert_close(staged[index], expected, 4e-3)

    def test_host_arrays_are_staged(self):
        output = flashrt.attention(*self.arrays, causal=True, device="cuda")
        assert_close(output, self.expected, 2e-3)

    def test_pages_and_their_check(self):
        options = self.options | {"key_lengths": OnCard([9]), "check_tables": True}
        output = flashrt.attention(*self.tensors, page_table=OnCard([[0]]), **options)
        assert_close(output.fetch(), self.expected, 2e-3)
        with self.assertRaisesRegex(ValueError, "sequence 0"):
            flashrt.attention(*self.tensors, page_table=OnCard([[3]]), **options)

    def test_a_bad_table_gives_nan_and_a_later_error(self):
        options = self.options | {"key_lengths": OnCard([9]), "page_table": OnCard([[3]])}
        output = flashrt.attention(*self.tensors, **options)
        with self.assertRaisesRegex(ValueError, "sequence 0: its page 0 has id 3"):
            flashrt.raise_deferred_error(output)
        self.assertTrue(np.isnan(output.fetch()).all())
        flashrt.raise_deferred_error(output)
        flashrt.raise_deferred_error(self.arrays[0])

    def test_tokens_in_no_sequence(self):
        tokens, starts = OnCard(self.arrays[0][0].swapaxes(0, 1)), OnCard([0, 7])
        options = self.options | {"query_starts": starts, "key_starts": starts}
        output, lse = (x.fetch() for x in flashrt.attention_with_lse(*[tokens] * 3, **options))
        self.assertFalse(output[7:].any())
        self.assertTrue(np.isneginf(lse[7:]).all() and np.isfinite(lse[:7]).all())

    def test_bad_input(self):
        with self.assertRaisesRegex(ValueError, "value is on the CPU but query is on cuda:0"):
            flashrt.attention(*self.tensors[:2], self.arrays[2])
        with self.assertRaisesRegex(ValueError, "'cpu' cannot read tensors on cuda:0"):
            flashrt.attention(*self.tensors, device="cpu")
        with self.assertRaisesRegex(TypeError, "need the option `allocate`"):
            flashrt.attention(*self.tensors)
