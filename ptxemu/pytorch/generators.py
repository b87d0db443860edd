"""The GPU's random numbers. They come from the CPU's algorithm, but a seed gives other numbers than on the host."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any, NoReturn, Self

import torch
from torch import Generator as HostGenerator

from ptxemu.base.errors import UnsupportedError
from ptxemu.pytorch.places import GPU

_SCRAMBLE = 0x9E37_79B9
_LOCK = threading.RLock()


class GpuGenerator(HostGenerator):
    def __new__(cls) -> Self:
        generator: Self = super().__new__(cls)
        return generator.manual_seed(HostGenerator().initial_seed())

    @property
    def device(self) -> Any:
        return GPU

    def manual_seed(self, seed: int) -> Self:
        super().manual_seed(seed ^ _SCRAMBLE)
        return self

    def initial_seed(self) -> int:
        return int(super().initial_seed()) ^ _SCRAMBLE

    def seed(self) -> int:
        return int(super().seed()) ^ _SCRAMBLE

    def get_offset(self, *offset: int) -> NoReturn:
        raise UnsupportedError("the offset of a GPU's `torch.Generator`", hint="draw a seed with `torch.randint`")

    set_offset = get_offset

    def clone_state(self) -> "GpuGenerator":
        clone = GpuGenerator()
        clone.set_state(self.get_state())
        return clone

    def __reduce__(self) -> tuple[Any, ...]:
        return GpuGenerator, (), (self.initial_seed(), None, self.get_state())

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.set_state(state[-1])


def check_generator(generator: Any, call_is_on_gpu: bool) -> None:
    if generator is not None and isinstance(generator, GpuGenerator) != call_is_on_gpu:
        wanted, found = ("cuda", "cpu") if call_is_on_gpu else ("cpu", "cuda")
        raise RuntimeError(f"Expected a '{wanted}' device type for generator but found '{found}'")


@contextlib.contextmanager
def drawing_from(generator: GpuGenerator) -> Iterator[None]:
    """Many random operators take no generator, so the host's default one lends its place."""
    with _LOCK:
        hosts = torch.default_generator.get_state()
        torch.default_generator.set_state(generator.get_state())
        try:
            yield
        finally:
            generator.set_state(torch.default_generator.get_state())
            torch.default_generator.set_state(hosts)
