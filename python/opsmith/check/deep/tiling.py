"""Tensors of gigabytes that take no memory, since their pages are the same few again."""

import ctypes
import mmap
import tempfile

import torch

_LIBC = ctypes.CDLL(None, use_errno=True)
_LIBC.mmap.restype = ctypes.c_void_p
_LIBC.mmap.argtypes = (
    *(ctypes.c_void_p, ctypes.c_size_t),
    *(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long),
)
_MAP_FIXED = 0x10
# An offset that wraps around lands here, and not in another tensor.
_FENCE_BYTES = 1 << 35


def repeated_rows(block: torch.Tensor, times: int) -> torch.Tensor:
    """Like ``torch.cat([block] * times)``, but read-only. The block fills whole pages."""
    size = block.nbytes
    assert not size % mmap.PAGESIZE
    private = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    start = _mapped(None, size * times + _FENCE_BYTES, 0, private, -1) + _FENCE_BYTES
    with tempfile.TemporaryFile() as file:
        file.write(block.contiguous().view(-1).view(torch.uint8).numpy().data)
        file.flush()
        for place in range(start, start + size * times, size):
            flags = mmap.MAP_SHARED | _MAP_FIXED
            _mapped(place, size, mmap.PROT_READ, flags, file.fileno())
    memory = (ctypes.c_char * (size * times)).from_address(start)
    return torch.frombuffer(memory, dtype=block.dtype).view(-1, *block.shape[1:])


def _mapped(place: int | None, size: int, access: int, flags: int, file: int) -> int:
    address: int = _LIBC.mmap(place, size, access, flags, file, 0)
    if address == ctypes.c_void_p(-1).value:
        raise OSError(ctypes.get_errno(), "mmap failed")
    return address
