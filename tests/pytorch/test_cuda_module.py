"""`torch.cuda` and `torch.accelerator`."""

import copy

import pytest

from tests import extras

extras.require("triton")

import torch

pytestmark = pytest.mark.usefixtures("gpu")


def test_the_device():
    properties = torch.cuda.get_device_properties(0)
    assert (properties.major, properties.multi_processor_count, properties.warp_size) == (9, 132, 32)
    assert (properties.shared_memory_per_block_optin, properties.shared_memory_per_multiprocessor) == (232448, 233472)
    assert (properties.max_threads_per_multi_processor, properties.regs_per_multiprocessor) == (2048, 65536)
    assert torch.cuda.get_device_name().startswith("NVIDIA H") and torch.cuda.is_bf16_supported()
    assert torch.version.cuda and torch.backends.cuda.is_built()
    with torch.cuda.device(0), torch.cuda.device_of(torch.ones(1)), torch.cuda.nvtx.range("a range"):
        assert torch.cuda.current_device() == 0
    with pytest.raises(ValueError, match="Expected a cuda device"):
        torch.cuda.device("cpu")


def test_the_accelerator():
    assert torch.accelerator.is_available() and torch.accelerator.device_count() == 1
    assert torch.ones(1, device=torch.accelerator.current_accelerator()).is_cuda
    assert torch.get_device_module() is torch.cuda and torch.device(0) == torch.device("cuda:0")
    with torch.Stream() as stream:
        (event := torch.Event(device="cuda", enable_timing=True)).record()
    torch.accelerator.synchronize()
    assert event.query() and stream.device.type == "cuda"


def test_memory_is_counted():
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    tensor = torch.zeros(1000, device="cuda")
    assert torch.cuda.memory_allocated() == torch.accelerator.memory_allocated() == before + 4096
    del tensor
    torch.cuda.empty_cache()
    assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (before, before + 4096)
    free, total = torch.cuda.mem_get_info()
    assert 0 < free <= total


def test_each_side_has_its_own_random_numbers():
    torch.manual_seed(3)
    host, gpu = torch.rand(8), torch.rand(8, device="cuda")
    torch.manual_seed(3)
    assert torch.equal(torch.rand(8, device="cuda"), gpu) and torch.equal(torch.rand(8), host)
    assert not torch.equal(host, gpu.cpu()) and torch.cuda.initial_seed() == 3
    with torch.random.fork_rng():
        inside = torch.rand(8, device="cuda")
    assert torch.equal(inside, torch.rand(8, device="cuda"))


def test_generators():
    generator = torch.Generator(device="cuda").manual_seed(3)
    assert isinstance(generator, torch.Generator) and isinstance(torch.default_generator, torch.Generator)
    assert (generator.device.type, generator.initial_seed()) == ("cuda", 3)
    twin = copy.deepcopy(generator)
    torch.cuda.manual_seed(3)
    first, *others = (torch.empty(8, device="cuda").normal_(generator=each) for each in (generator, twin, None))
    assert all(torch.equal(first, each) for each in others)


def test_streams():
    side, default = torch.cuda.Stream(), torch.cuda.current_stream()
    x = torch.ones(8, device="cuda")
    side.wait_stream(default)
    with torch.cuda.stream(side):
        assert torch.cuda.current_stream() == side != torch.cuda.default_stream()
        y = x * 2
        x.record_stream(side)
    default.wait_event(side.record_event())
    assert torch.cuda.current_stream() == default and default.cuda_stream == 0 and y.sum() == 16


def test_events_that_cannot_be_timed():
    with pytest.raises(ValueError, match="enable_timing"):
        torch.cuda.current_stream().record_event().elapsed_time(torch.cuda.current_stream().record_event())
    with pytest.raises(ValueError, match="recorded"):
        torch.cuda.Event(enable_timing=True).elapsed_time(torch.cuda.Event(enable_timing=True))
