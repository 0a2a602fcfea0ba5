"""write_weights.py FILE [FAULT] writes the weights of weights-file.test."""

import json
import struct
import sys

fault = sys.argv[2] if len(sys.argv) > 2 else None
tensors = {
    "values": ("F32", [1, 3, 1], struct.pack("<3f", 3, 9, 18)),
    "keep": ("BOOL", [3, 3], bytes([1, 0, 0, 1, 1, 0, 1, 1, 1])),
}
header, elements = {"__metadata__": {"digest": "other" if fault == "digest" else "ours"}}, b""
for name, (dtype, shape, data) in tensors.items():
    offsets = [len(elements), len(elements) + len(data)]
    header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
    elements += data
header["values"] |= {
    "type": {"dtype": "I32"},
    "shape": {"shape": [3, 1, 1]},
    "size": {"data_offsets": [0, 8]},
    "alignment": {"data_offsets": [1, 13]},
}.get(fault, {})
if fault == "name":
    del header["values"]

text = json.dumps(header).encode()
text += b" " * (-len(text) % 8)
whole = struct.pack("<Q", len(text)) + text + elements
with open(sys.argv[1], "wb") as file:
    file.write(whole[: {"empty": 0, "header": 30, "elements": -1}.get(fault)])
