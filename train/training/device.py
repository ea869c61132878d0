"""The training device and its floating-point settings."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from hopline.errors import InputError


def choose_device(requested_device: str) -> torch.device:
    """Resolve the setting `train.device`, which is 'auto', 'cpu' or 'cuda'."""
    if requested_device == "cuda" and not torch.cuda.is_available():
        raise InputError("train.device is 'cuda', but PyTorch detects no GPU; use 'auto' or 'cpu'")
    return torch.device("cuda" if requested_device != "cpu" and torch.cuda.is_available() else "cpu")


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` supports bfloat16 in hardware. Emulated bfloat16 is many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(torch.cpu.get_capabilities().get(capability) for capability in ("avx512_bf16", "amx_bf16", "bf16"))


@contextmanager
def flush_denormals() -> Iterator[None]:
    """Treat denormal floats as zero.

    An L2 penalty shrinks unused weights until they are denormal, and CPU arithmetic on denormals is many times slower.
    """
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
