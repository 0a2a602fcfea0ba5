"""Bad input raises an exception that names the cause, and writes nothing."""

import os
import re
import subprocess
import sys
import unittest

import flashrt
import numpy as np
from flashrt import UnsupportedError
from formula import noise

Q, K, V = noise(2, 6, 5, 8), noise(2, 3, 7, 8), noise(2, 3, 7, 4)
PACKED = {"query": noise(9, 6, 8), "query_starts": np.array([0, 4, 9]), "out": None}
PAGED = {"page_table": np.array([[0], [1]]), "key_lengths": np.array([7, 7])}
WINDOWS = np.lib.stride_tricks.as_strided(noise(100), (2, 6, 5, 4), (36, 16, 8, 4))
UNALIGNED = np.zeros(Q.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(Q.shape)


class Refusing:
    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, **_):
        raise BufferError("it is sparse")


TYPE_ERRORS = [
    ({"query": [[1.0]]}, "query must be a DLPack tensor, but is a list"),
    ({"key": K.astype(float)}, "key is float64, but the runtime takes float32"),
    ({"key": K.astype(">f4")}, "key is >f4"),
    ({"key": np.ma.masked_less(K, 0)}, "key is a masked array"),
    ({"casual": True}, "there is no option 'casual'; did you mean 'causal'?"),
    ({"causal": "no"}, "causal must be True or False, but is 'no'"),
    ({"window": 4}, "window must be (left, right)"),
    ({"window": (1.5, 0)}, "a window's side must be an integer, but is 1.5"),
    ({"cap": "30"}, "cap must be a number"),
]
VALUE_ERRORS = [
    ({"query": Q[0]}, "query must be [batch, heads, queries, width], but is [6, 5, 8]"),
    ({"query": UNALIGNED}, "query is not aligned"),
    ({"key": K[:1]}, "key has 1 sequences but query has 2"),
    ({"key": K[..., :6]}, "key has width 6 but query has 8"),
    ({"value": V[:, :, :6]}, "value is [2, 3, 6, 4] but key is [2, 3, 7, 8]"),
    ({"value": V.astype(np.float16)}, "value is f16 but query is f32"),
    ({"query": Q[:, :4], "out": None}, "cannot share 3 KV heads evenly among 4 query heads"),
    ({"out": noise(2, 6, 5, 8)}, "out must be [2, 6, 5, 4], but is [2, 6, 5, 8]"),
    ({"out": np.broadcast_to(np.float32(0), (2, 6, 5, 4))}, "out is read-only"),
    ({"out": Q[::-1, ..., :4]}, "out overlaps the range of memory of query"),
    (
        {"out": WINDOWS},
        "out overlaps itself: its shape is [2, 6, 5, 4] and its strides [9, 4, 2, 1]",
    ),
    (
        {"allocate": lambda *_: Q[..., :4], "out": None},
        "output overlaps the range of memory of query",
    ),
    ({"bias": noise(5, 6)}, "bias is [5, 6], which does not broadcast to [batch, heads, queries"),
    ({"sinks": noise(1, 6)}, "sinks is [1, 6], which does not broadcast to [heads] = [6]"),
    ({"mask": noise(5, 7)}, "mask must be bool, but is f32"),
    ({"scale": noise(6)}, "runtime_scale must be [], but is [6]"),
    ({"cap": 1e-50}, "cap is 1e-50, which is too small for float32"),
    ({"cap": 1e50}, "cap must be positive and finite"),
    ({"first_head": 2**32}, "first_head must be at least 0 and below 2**31"),
    (PACKED | {"max_query_length": 2**64 + 5}, "below 2**63"),
    ({"scale": float("nan")}, "scale must be finite, but is nan"),
    ({"window": (-3, 0)}, "a window's side must be at least 0"),
    ({"window": (2**64, 0)}, "below 2**63"),
    ({"threads": 2**32}, "threads must be at least 0 and below 2**31"),
    ({"alignment": "left"}, "alignment must be 'top_left' or 'bottom_right', but is 'left'"),
    ({"alignment": "top_left", "offsets": np.array(1)}, "offsets takes the place of alignment"),
    ({"score_type": np.int32}, "score_type must be 'float32' or 'float16' or 'bfloat16'"),
    ({"device": "tpu"}, "device must be 'cpu' or 'cuda' or 'reference', but is 'tpu'"),
    ({"stream": 64}, "a stream is for CUDA, but the device is 'cpu'"),
    ({"dropout": 0.5}, "dropout_seed"),
    ({"dropout": 0.5, "dropout_seed": np.array([1])}, "dropout_seed must be [2], but is [1]"),
    ({"probabilities": noise(5, 7)}, "probabilities must be [2, 6, 5, 7]"),
    ({"max_query_length": 5}, "max_query_length needs query_starts"),
    ({"max_key_length": 5}, "max_key_length needs key_starts or page_table"),
    ({"query_starts": np.array([0, 5])}, "query must be [tokens, heads, width]"),
    (PACKED | {"query_starts": np.array([], int)}, "must be [batch + 1], but is empty"),
    (PACKED | {"query_starts": np.array([0, 5, 4])}, "query_starts decreases from 5 to 4"),
    (PACKED | {"query_starts": np.array([0, 5, 10])}, "sequence 1"),
    (PACKED | {"max_query_length": 4}, "sequence 1"),
    ({"page_table": PAGED["page_table"]}, "page_table and key_lengths must be given together"),
    (PAGED | {"key_starts": np.array([0, 1, 2])}, "both paged and packed"),
    (PAGED | {"key_lengths": np.array([7])}, "key_lengths has 1 sequences but query has 2"),
    (PAGED | {"key_lengths": np.array([7, 8])}, "sequence 1"),
    (PAGED | {"page_table": np.array([[0], [2]])}, "sequence 1"),
    (PAGED | {"max_key_length": 8}, "a row of page_table holds only 1 pages of 7"),
]
OTHER_ERRORS = [
    (BufferError, {"key": Refusing()}, "key cannot be shared through DLPack: it is sparse"),
    (UnsupportedError, {"query": noise(2, 6, 5, 1025), "key": noise(2, 3, 7, 1025)}, "1025"),
]


class BadInput(unittest.TestCase):
    def test_forward(self):
        cases = [(TypeError, *case) for case in TYPE_ERRORS]
        cases += [(ValueError, *case) for case in VALUE_ERRORS]
        for kind, change, message in cases + OTHER_ERRORS:
            out = np.zeros((2, 6, 5, 4), np.float32)
            with self.subTest(message), self.assertRaisesRegex(kind, re.escape(message)):
                flashrt.attention(**{"query": Q, "key": K, "value": V, "out": out} | change)
            self.assertFalse(out.any())

    def test_backward(self):
        output, lse = flashrt.attention_with_lse(Q, K, V)
        with self.assertRaisesRegex(ValueError, r"grad_output must be \[2, 6, 5, 4\]"):
            flashrt.attention_backward(Q, K, V, output, lse, Q)
        with self.assertRaisesRegex(ValueError, r"lse must be \[2, 6, 5\]"):
            flashrt.attention_backward(Q, K, V, output, lse[:1], output)
        with self.assertRaisesRegex(ValueError, r"if given, but has \['bias'\]"):
            flashrt.attention_backward(Q, K, V, output, lse, output, also=["bias"])
        with self.assertRaisesRegex(ValueError, r"sinks must be \[6\] to have a gradient"):
            flashrt.attention_backward(Q, K, V, output, lse, output, also=["sinks"], sinks=noise(1))

    @unittest.skipIf(flashrt.is_available("cuda"), "this machine has a card")
    def test_no_card(self):
        with self.assertRaisesRegex(flashrt.DeviceError, "(?i)cuda"):
            flashrt.attention(Q, K, V, device="cuda")

    def test_no_library(self):
        command = [sys.executable, "-B", "-c", "import flashrt; flashrt.is_available('cpu')"]
        environment = os.environ | {"FLASHRT_LIBRARY": "/missing/libflashrt.so"}
        result = subprocess.run(command, env=environment, text=True, capture_output=True)
        self.assertIn("ImportError: cannot load the runtime: /missing/libflashrt.so", result.stderr)
