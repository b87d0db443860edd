"""Arrays with memory on both sides that a stray access cannot touch unnoticed."""

import ctypes
import mmap
import random

import numpy as np

_PAINT = 0xA5
_GUARD_BYTES = 16 * mmap.PAGESIZE
_NO_ACCESS = 0


class Guards:
    """One end of each array touches a page that kills the process. The rest of the other end's page is painted."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._margins: list[np.ndarray] = []

    def copy(self, array: np.ndarray) -> np.ndarray:
        room = array.nbytes + -array.nbytes % mmap.PAGESIZE
        whole = np.frombuffer(mmap.mmap(-1, room + 2 * _GUARD_BYTES), np.uint8)
        for guard in whole[:_GUARD_BYTES], whole[-_GUARD_BYTES:]:
            if ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), ctypes.c_size_t(guard.size), _NO_ACCESS):
                raise OSError("cannot make a guard page")
        pages = whole[_GUARD_BYTES:-_GUARD_BYTES]
        pages[:] = _PAINT
        start = self._rng.choice([0, room - array.nbytes])
        self._margins += [pages[:start], pages[start + array.nbytes :]]
        guarded = pages[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
        guarded[...] = array
        return guarded

    @property
    def are_intact(self) -> bool:
        return all((margin == _PAINT).all() for margin in self._margins)
