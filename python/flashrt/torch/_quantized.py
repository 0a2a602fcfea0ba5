"""Keys and values of 8 bits, for the kernels that take none."""

import torch

DTYPES = (torch.int8, torch.float8_e4m3fn)


def dequantize(rows: torch.Tensor, scale: torch.Tensor | None, dtype: torch.dtype) -> torch.Tensor:
    return (rows if scale is None else rows.float() * scale[..., None]).to(dtype)
