"""The CUDA driver API through ctypes, for tests that run under flash-sim."""

import ctypes
import struct
from ctypes import byref, c_int, c_uint32, c_uint64, c_void_p
from pathlib import Path

MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
FLOAT16 = 6

library = ctypes.CDLL("libcuda.so.1")


def status(name, *arguments):
    """Call an entry point, passing plain integers as 64 bits. Return the result's short name."""
    result = getattr(library, name)(*(c_uint64(a) if isinstance(a, int) else a for a in arguments))
    text = ctypes.c_char_p()
    library.cuGetErrorName(result, byref(text))
    return text.value.decode().removeprefix("CUDA_").removeprefix("ERROR_")


def call(name, *arguments):
    result = status(name, *arguments)
    if result != "SUCCESS":
        raise RuntimeError(f"{name}: {result}")


def make(name, *arguments):
    """Call an entry point whose first parameter receives a handle or an address."""
    handle = c_uint64()
    call(name, byref(handle), *arguments)
    return handle.value


def start():
    call("cuInit", 0)
    device_name = ctypes.create_string_buffer(64)
    call("cuDeviceGetName", device_name, len(device_name), 0)
    if not device_name.value.startswith(b"flash-sim"):
        raise RuntimeError("these tests break kernels on purpose; run them under flash-sim")
    call("cuCtxSetCurrent", make("cuDevicePrimaryCtxRetain", 0))


def attribute(number):
    value = c_int()
    call("cuDeviceGetAttribute", byref(value), number, 0)
    return value.value


def allocate(size):
    return make("cuMemAlloc_v2", size)


def upload(data):
    address = allocate(len(data))
    call("cuMemcpyHtoD_v2", address, data, len(data))
    return address


def download(address, count, code):
    """Return `count` values of the struct module's type `code`."""
    buffer = ctypes.create_string_buffer(count * struct.calcsize(code))
    call("cuMemcpyDtoH_v2", buffer, address, len(buffer))
    return list(struct.unpack(f"{count}{code}", buffer))


def load(ptx, entry):
    text = ptx.read_text() if isinstance(ptx, Path) else ptx
    return make("cuModuleGetFunction", make("cuModuleLoadData", text.encode()), entry.encode())


def launch(kernel, arguments, grid=(1, 1, 1), block=(32, 1, 1), shared=0, stream=0):
    """Arguments are ctypes objects, or integers for parameters of up to 64 bits."""
    values = [c_uint64(a) if isinstance(a, int) else a for a in arguments]
    pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
    call("cuLaunchKernel", kernel, *grid, *block, shared, stream, pointers, None)


def encode_tensor_map(address, sizes, strides, box, swizzle, offset=0):
    """Describe f16 elements, innermost axis first. Return the status and the map."""
    space = ctypes.create_string_buffer(256)
    tensor_map = (ctypes.c_char * 128).from_buffer(space, -ctypes.addressof(space) % 64 + offset)
    rank = len(sizes)
    arrays = (
        (c_uint64 * rank)(*sizes),
        (c_uint64 * rank)(*strides),
        (c_uint32 * rank)(*box),
        (c_uint32 * rank)(*[1] * rank),
    )
    arguments = (tensor_map, FLOAT16, rank, address, *arrays, 0, swizzle, 0, 0)
    return status("cuTensorMapEncodeTiled", *arguments), tensor_map
