"""The command as a process, whose streams and signals may misbehave."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.commands import PROGRAMS, start_python, write
from tests.kernels import kernel_text
from tests.systems import IS_WINDOWS, needs_descriptors, needs_limits

pytestmark = pytest.mark.usefixtures("scratch")

RUN = "run", PROGRAMS / "saxpy.ptx"
Y = np.float32(2 * np.arange(4) + 1)
SMALL = *RUN, "--no-expect", "--arg", "n=4", "--arg", "a=2", "--arg", "x=f32:4:arange", "--arg", "y=f32:4:ones"


def finished(*words, **options):
    child = start_python("-m", "ptxemu", *words, **{"stderr": subprocess.PIPE} | options)
    errors = child.communicate(timeout=60)[1]
    return child.returncode, errors


@pytest.fixture(params=["broken pipe", "no space left on device"])
def dead_end(request):
    if request.param == "broken pipe":
        reader, writer = os.pipe()
        os.close(reader)
    elif not IS_WINDOWS and os.path.exists("/dev/full"):
        writer = os.open("/dev/full", os.O_WRONLY)
    else:
        pytest.skip("needs /dev/full")
    yield writer, f"error: cannot write to standard output: {request.param}\n"
    os.close(writer)


def test_lost_output_is_an_error_that_does_not_stop_saving(dead_end):
    stream, message = dead_end
    assert finished(*SMALL, "--print", "y", "--trace", "-", "--save", "y=y.npy", stdout=stream) == (2, message)
    assert np.load("y.npy").tolist() == Y.tolist()


@pytest.mark.parametrize("dead_end", ["broken pipe"], indirect=True)
def test_lost_messages_do_not_stop_saving(dead_end):
    assert finished(*SMALL, "--expect", "y=0", "--save", "y=y.npy", stderr=dead_end[0])[0] == 1
    assert np.load("y.npy").tolist() == Y.tolist()


def test_an_endless_trace_ends_with_its_reader():
    write("k.ptx", kernel_text("L: add.u32 %r0, %r0, 1;\nst.global.u32 [%out], %r0;\nbra L;"))
    words = "run", "k.ptx", "--block", "1", "--arg", "u32:1", "--trace", "-"
    with start_python("-m", "ptxemu", *words, stderr=subprocess.PIPE) as child:
        child.stdout.readline()
        child.stdout.close()
        assert (child.wait(60), child.stderr.read()) == (2, "error: cannot write to standard output: broken pipe\n")


@needs_descriptors
def test_closed_streams():
    assert finished("--help", preexec_fn=lambda: os.close(1))[0] == 2
    status, errors = finished("run", "-", preexec_fn=lambda: os.close(0))
    assert (status, errors.startswith("<stdin>")) == (3, True)


@needs_descriptors
def test_saving_to_standard_output_keeps_what_it_holds():
    write("out", "before")
    with open("out", "ab") as file:
        assert finished(*SMALL, "--save", "y=/dev/stdout", stdout=file) == (0, "")
    assert Path("out").read_bytes() == b"before" + Y.tobytes()


@needs_limits
def test_a_file_that_does_not_fit_leaves_nothing_and_spares_the_others():
    import resource

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    flags = "--report", "r.html", "--save", "x=x.npy", "--save", "y=y.bin"
    status, errors = finished(*SMALL, *flags, preexec_fn=small_disk)
    assert (status, errors.count("file too large"), os.listdir()) == (2, 2, ["y.bin"])


@pytest.mark.parametrize("module", ["numpy", "click", "ptxemu.cli.ending"])
def test_ctrl_c_during_start_up(module):
    hook = f"lambda event, args: event == 'import' and args[0] == {module!r} and signal.raise_signal(signal.SIGINT)"
    write("sitecustomize.py", f"import signal, sys\nsys.addaudithook({hook})")
    paths = {"PYTHONPATH": os.pathsep.join([os.getcwd(), str(Path(__file__).parents[2])])}
    outcome = finished(*RUN, environment=paths)
    assert outcome == (130, "interrupted\n")
