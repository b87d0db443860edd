"""Triton's own features, on small kernels."""

import runpy

import numpy as np
import pytest

import ptxemu
from tests import extras
from tests.commands import PROGRAMS

extras.require("triton")

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

CHIPS = pytest.mark.parametrize("chip", ["a100", "h100"])


@triton.jit
def scale(source, target, factor, n, stride, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(source + at * stride, at < n)
    tl.store(target + at, value.to(tl.float32) * factor, at < n)


@pytest.fixture
def emulation():
    with ptxemu.triton.enable(sanitize=True) as emulation:
        yield emulation


def test_the_example(capsys):
    runpy.run_path(str(PROGRAMS / "triton_matmul.py"), run_name="__main__")
    assert "agrees with PyTorch" in capsys.readouterr().out


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2])
def test_types_and_views(emulation, dtype):
    source, target = torch.arange(-150.0, 150).to(dtype)[1::3], torch.zeros(100).to(dtype)
    scale[(2,)](source, target, 0.5, 100, 3, BLOCK=64)
    assert target.float().tolist() == (source.float() / 2).to(dtype).float().tolist()


def test_aliases_and_borrowed_storage(emulation):
    array = torch.arange(1024.0).numpy()
    tensor = torch.from_numpy(array[1:])
    scale[(1,)](tensor[3:], tensor[3:], 2.0, 512, 1, BLOCK=512)
    assert (array == np.arange(1024) * np.repeat([1, 2, 1], [4, 512, 508])).all()


def test_empty_launches(emulation):
    scale[(0,)](torch.zeros(0), torch.zeros(0), 2.0, 0, 1, BLOCK=64)
    scale[(1,)](torch.zeros(0), torch.zeros(0), 2.0, 0, 1, BLOCK=64)
    assert len(emulation.results) == 1


@triton.jit
def store_scalars(out, flag, big, half: tl.float16, brain: tl.bfloat16, double: tl.float64, pair, nothing):
    values = flag, big, half, brain, double, pair[0], tl.load(pair[1])
    for index in tl.static_range(7):
        tl.store(out + index, values[index].to(tl.float64))


def test_scalars_and_tuples(emulation):
    out = torch.zeros(7, dtype=torch.float64)
    store_scalars[(1,)](out, True, -(1 << 40), 1.5, -2.5, 0.1, (-3, torch.tensor([9], dtype=torch.int8)), None)
    assert out.tolist() == [1, -(1 << 40), 1.5, -2.5, 0.1, -3, 9]


@triton.jit
def count(counters):
    tl.atomic_add(counters + tl.arange(0, 128), 1)


def test_a_fault_names_the_python_line(emulation):
    with pytest.raises(ptxemu.KernelFault, match=r"(?s)test_driver\.py:\d+:.*tl\.atomic_add\(counters.*of `counters`"):
        count[(1,)](torch.zeros(100, dtype=torch.int32))
    with pytest.raises(ptxemu.LaunchError, match="`counters` is on meta"):
        count[(1,)](torch.zeros(128, dtype=torch.int32, device="meta"))


@triton.jit
def total(values, out):
    tl.store(out, tl.sum(tl.load(values + tl.arange(0, 256))))


def test_the_profile_charges_tritons_library_to_its_caller():
    with ptxemu.triton.enable(profile=True) as emulation:
        total[(1,)](torch.ones(256), out := torch.zeros(1))
    assert out.item() == 256
    shuffles = [line for line in emulation.results[0].profile.values() if "shfl" in line.instruction]
    assert {line.source.partition(": ")[2] for line in shuffles} == {total.src.splitlines()[1].strip()}


def test_each_launch_keeps_its_trace(scratch):
    with ptxemu.triton.enable(trace="t.jsonl"):
        for programs in 1, 2, 3:
            count[(programs,)](torch.zeros(128, dtype=torch.int32))
    traces = (ptxemu.read_trace(name) for name in ("t-1.jsonl", "t-2.jsonl", "t.jsonl"))
    assert [max(record["block"][0] for record in trace) for trace in traces] == [0, 1, 2]


@triton.jit(debug=True)
def talk(values):
    value = tl.load(values + tl.arange(0, 32))
    tl.device_print("value", value)
    tl.device_assert(value < 31, "too large")


def test_print_and_assert(emulation, capsys):
    with pytest.raises(ptxemu.KernelFault, match="too large") as caught:
        talk[(1,)](torch.arange(32, dtype=torch.int32), num_warps=1)
    assert (caught.value.kind, caught.value.lanes) == ("assert", (31,))
    assert "idx ( 7) value: 7\n" in capsys.readouterr().out


@triton.jit
def add_one(source, target):
    corner = [tl.program_id(0) * 32, tl.program_id(1) * 64]
    target.store(corner, source.load(corner) + 1)


@triton.jit
def add_one_with_own_descriptors(source, target, rows, columns, pitch):
    add_one(
        tl.make_tensor_descriptor(source, [rows, columns], [pitch, 1], [32, 64]),
        tl.make_tensor_descriptor(target, [rows, columns], [pitch, 1], [32, 64]),
    )


@CHIPS
@pytest.mark.parametrize("on_device", [False, True])
def test_descriptors(chip, on_device):
    whole = (torch.arange(2 * 50 * 96) % 101).reshape(2, 50, 96).bfloat16()
    expected, (source, target) = whole.clone(), whole[:, 1:, 8:80]
    expected[1, 1:, 8:80] = source + 1
    with ptxemu.triton.enable(chip=chip, sanitize=True):
        if on_device:
            compiled = add_one_with_own_descriptors[2, 2](source, target, *source.shape, 96)
        else:
            compiled = add_one[2, 2](*(TensorDescriptor.from_tensor(each, [32, 64]) for each in (source, target)))
    assert torch.equal(whole, expected)
    assert ("cp.async.bulk.tensor" in compiled.asm["ptx"]) == (chip == "h100")


def test_clusters(emulation):
    source, target = torch.arange(1000.0), torch.zeros(1000)
    scale[(2,)](source, target, 3.0, 1000, 1, BLOCK=512, num_ctas=2)
    assert torch.equal(target, source * 3)


@triton.jit
def accumulate(counters, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK > 16)
    tl.atomic_add(counters + tl.arange(0, BLOCK), (tl.arange(0, BLOCK) < 32).to(tl.int32))


def test_autotuning_tries_each_and_keeps_the_first_that_fits(emulation, monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    configs = [triton.Config({"BLOCK": block}) for block in (16, 32, 64)]
    tuned = triton.autotune(configs, ["counters"], reset_to_zero=["counters"], cache_results=True)(accumulate)
    tuned[(3,)](counters := torch.zeros(64, dtype=torch.int32))
    assert counters.tolist() == [3] * 32 + [0] * 32
    assert len(emulation.results) == 1
    assert not list(tmp_path.rglob("*.autotune.json"))
    with pytest.raises(ptxemu.KernelFault, match="out of bounds"):
        tuned[(3,)](torch.zeros(32, dtype=torch.int32))


def test_tritons_benchmark_runs(emulation):
    counters = torch.zeros(128, dtype=torch.int32)
    assert triton.testing.do_bench(lambda: count[(1,)](counters), warmup=1, rep=1) > 0
    assert counters[0] == len(emulation.results)


def test_a_with_block_restores_what_was_before(emulation):
    counters = torch.zeros(128, dtype=torch.int32)
    with ptxemu.triton.enable(chip="a100") as inner:
        assert "sm_80" in count[(1,)](counters).asm["ptx"]
    assert "sm_90" in count[(1,)](counters).asm["ptx"]
    assert (len(inner.results), len(emulation.results), counters[0]) == (1, 1, 2)
