"""A second emulator stands in for the GPU, and can be made to go wrong."""

import types

import pytest

from ptxemu.launch.kernel import executable_of
from ptxemu.launch.module import Module
from tests.commands import BARE_SAXPY, PROGRAMS, SAXPY, command, start_python, write
from tests.kernels import kernel_text


class StandIn:
    name, architecture = "stand-in", 90

    def __init__(self):
        self.launches, self.meddle = 0, lambda kernel, args: ""

    def launch(self, kernel, grid, block, args, **keywords):
        self.launches += 1
        return kernel(grid, block, args, **keywords).stdout + (self.meddle(kernel, args) or "")

    def load(self, module, *, fmad):
        return types.SimpleNamespace(variables=[each.name for each in module.storage.contents])


@pytest.fixture
def gpu(monkeypatch, scratch):
    stand_in = StandIn()
    monkeypatch.setattr("ptxemu.cli.compare._find_gpu", lambda: stand_in)
    write("saxpy.ptx", SAXPY)
    return stand_in


def test_equal_results_pass(gpu):
    assert "ok: `x`, `y` as on the stand-in" in command("compare saxpy.ptx").stderr


def test_a_differing_element_is_shown_unless_tolerated(gpu):
    gpu.meddle = lambda kernel, args: args[3].view("u4").__setitem__(7, 0x41700001)
    report = command("compare saxpy.ptx", status=1).stderr
    assert "`y` is not what the GPU computed: 1 of 1000" in report
    assert "[7] is 15.0 (0x41700000), expected 15.000001 (0x41700001)" in report
    command("compare saxpy.ptx --ulps 1")


def test_variables_and_printed_lines_are_compared(gpu):
    def meddle(kernel, args):
        Module(executable_of(kernel).compilation).variable("total", "u4")[0] = 6
        return "hello\n"

    gpu.meddle = meddle
    write("k.ptx", kernel_text("st.global.u32 [total], 5;", "", before=".global .u32 total;"))
    report = command("compare k.ptx --block 1", status=1).stderr
    assert "[0] is 5, expected 6" in report and "only the GPU: hello" in report


def test_a_launch_that_faults_is_kept_from_the_gpu(gpu):
    assert "fault[out-of-bounds]" in command("compare saxpy.ptx --arg n=1024", status=1).stderr
    assert gpu.launches == 0


def test_an_unknown_architecture_is_noted(gpu):
    gpu.architecture = 86
    assert "is sm_86, but ptxemu computes as the h100 does" in command("compare saxpy.ptx").stderr


@pytest.mark.parametrize(
    ("preamble", "complaint"), [("pass", "no NVIDIA GPU was found"), ("sys.modules['cuda'] = None", "[gpu]")]
)
def test_without_a_gpu_it_says_so(preamble, complaint):
    code = f"import sys; {preamble}; from ptxemu.cli import main; main()"
    process = start_python("-c", code, "compare", PROGRAMS / "saxpy.ptx", environment={"CUDA_VISIBLE_DEVICES": ""})
    assert complaint in process.communicate()[0]
    assert process.returncode == 2


def test_both_sides_are_linked(gpu):
    head = ".version 8.0\n.target sm_90\n.address_size 64\n"
    write("k.ptx", head + ".extern .global .u32 total; .entry k { st.global.u32 [total], 1; }")
    write("lib.ptx", head + ".visible .global .u32 total; .global .u32 own;")
    assert "ok: `total`, `own`" in command("compare k.ptx --link lib.ptx --block 1").stderr


def test_each_side_of_a_pipeline_has_its_own_buffers(gpu):
    launch = "// ptxemu: --block 2 --arg n=2 --arg a=2 --arg x=f32:2:ones"
    write("k.ptx", f"{launch} --arg y=f32:2:ones\n{launch} --arg y=@y\n{BARE_SAXPY}")
    seen = []
    gpu.meddle = lambda kernel, args: seen.append(args[3].tolist())
    command("compare k.ptx")
    command("compare k.ptx --launch 2")
    assert seen == [[3, 3], [5, 5], [5, 5]]


def test_a_capture_gets_the_addresses_of_the_gpu(gpu):
    command(f"run {PROGRAMS}/hopper_gemm.ptx --launch 1 --capture cap")
    seen = []
    gpu.meddle = lambda kernel, args: seen.extend(type(part).__name__ for x in args for part in getattr(x, "parts", ()))
    assert "as on the stand-in" in command("compare cap").stderr
    assert "TensorDescription" in seen


def test_a_capture_whose_memory_holds_pointers_is_kept_from_the_gpu(gpu):
    write("k.ptx", kernel_text(""))
    command("run k.ptx --block 1 --arg out=table:u32:1+u32:1 --capture cap")
    assert "holds pointers" in command("compare cap", status=4).stderr
