"""Builds under `exec`, and `run` of a whole program. All use nvcc from the wheel, as on a machine with no toolkit."""

import os
import shutil
import signal
import subprocess

import pytest

from ptxemu.host.libraries.build_tools import for_the_linker
from ptxemu.launch.cuda.wheels import nvcc_executable, nvcc_libraries
from tests import extras
from tests.commands import PROGRAMS, command, start_python, write

extras.require_host_compiler()
pytestmark = pytest.mark.usefixtures("scratch")

PRINTING = """#include <cstdio>
__global__ void k() { printf("built for %d\\n", __CUDA_ARCH_LIST__); }
int main() { k<<<1, 1>>>(); return cudaDeviceSynchronize(); }
"""


@pytest.fixture(autouse=True)
def no_toolkit(monkeypatch):
    folders = os.environ["PATH"].split(":")
    monkeypatch.setenv(
        "PATH", ":".join(x for x in folders if not shutil.which("nvcc", path=x) or shutil.which("g++", path=x))
    )


def ptxemu(*words, status=0, input=None):
    process = start_python("-m", "ptxemu", *map(str, words), stdin=subprocess.PIPE)
    output, _ = process.communicate(input)
    assert process.returncode == status, output
    return output


@pytest.mark.parametrize(
    ("flags", "architecture"), [("-gencode arch=compute_80,code=sm_80 -lcuda -lcublas", 800), ("-arch=native", 900)]
)
def test_nvcc_needs_no_flags_of_ours(flags, architecture):
    write("a.cu", PRINTING)
    write("wrapper/nvcc", f'#!/bin/sh\nexec "{nvcc_executable()}" "$@"').chmod(0o700)
    output = ptxemu("exec", "sh", "-c", f"wrapper/nvcc {flags} a.cu && ./a.out")
    assert output == f"built for {architecture}\n"


def test_what_is_no_program_is_built_as_it_was():
    write("a.cu", PRINTING)
    ptxemu("exec", "nvcc", "-ptx", "a.cu", "-o", "inside.ptx")
    subprocess.run([nvcc_executable(), "-ptx", "a.cu"], check=True)
    assert subprocess.run(["cmp", "a.ptx", "inside.ptx"]).returncode == 0


@pytest.mark.skipif(not (shutil.which("cmake") and shutil.which("make")), reason="there is no CMake")
def test_cmake():
    write("a.cu", "#include <cublas_v2.h>\nauto used = cublasCreate;\n" + PRINTING)
    steps = "project(a CXX CUDA)", "find_package(CUDAToolkit)", "enable_testing()", "add_executable(a a.cu)"
    steps += ("target_link_libraries(a CUDA::cublas CUDA::cudart_static CUDA::cuda_driver)",)
    write("CMakeLists.txt", "\n".join(["cmake_minimum_required(VERSION 3.18)", *steps, "add_test(a a)\n"]))
    output = ptxemu("exec", "sh", "-c", "cmake -DCMAKE_CUDA_ARCHITECTURES=86-real . && cmake --build . && ctest -V")
    assert "built for 860" in output and "100% tests passed" in output


def test_the_linkers_arguments():
    write("toolkit/libcudart.so", "")
    assert for_the_linker("toolkit/libcudart_static.a") == "toolkit/libcudart.so"
    assert for_the_linker("wheel/libcudart_static.a") == for_the_linker("-lcudart_static") == "-lcudart"
    write("list", "my_libcudart_static.a\n-lcudart_static")
    with open(for_the_linker("@list").removeprefix("@")) as changed:
        assert changed.read() == "my_libcudart_static.a\n-lcudart"


def test_what_was_built_outside_is_told_how_to_rebuild():
    subprocess.run([nvcc_executable(), write("a.cu", PRINTING), f"-L{nvcc_libraries()}"], check=True)
    output = start_python("-m", "ptxemu", "exec", "./a.out").communicate()[0]
    assert "-cudart shared" in output and "built for" not in output


def test_a_program_has_its_own_arguments_input_status_and_signals():
    text = """#include <csignal>
    #include <cstdio>
    #include <cstdlib>
    #include <unistd.h>
    int main(int count, char** words) {
        signal(SIGINT, [](int) { _exit(42); });
        int letter = getchar();
        printf("%s%s%c\\n", GREETING, words[1], letter);
        fflush(stdout);
        if (letter == 'a') abort();
        if (letter == 'w') pause();
        return count;
    }"""
    words = "run", write("my $app.cu", text), "-D", 'GREETING="hi, "', "--", "--block", "-h"
    assert ptxemu(*words, input="there", status=3) == "hi, --blockt\n"
    ptxemu(*words, input="abort", status=-signal.SIGABRT)
    with start_python("-m", "ptxemu", *words, stdin=subprocess.PIPE, start_new_session=True) as process:
        print("wait", file=process.stdin, flush=True)
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == 42


def test_it_follows_its_files_and_the_chip():
    main = "__device__ int value();\n" + PRINTING.replace("__CUDA_ARCH_LIST__", "__CUDA_ARCH_LIST__ + value()")
    write("a.cu", main)
    only_on_sm_100a = 'asm volatile("tcgen05.fence::before_thread_sync;");'
    write("b.cu", f'#include "b.h"\n__device__ int value() {{ {only_on_sm_100a} return VALUE; }}')
    for value in 1, 2:
        write("b.h", f"#define VALUE {value}")
        assert ptxemu("run", "--chip", "b200", "a.cu", "--link", "b.cu") == f"built for {1000 + value}\n"


def test_a_launch_runs_no_host_code():
    text = '#include <cstdio>\n__global__ void k(int* x) { *x = 7; }\nint main() { fopen("ran", "w"); }'
    write("flags.cu", text)
    write("comment.cu", f"// ptxemu: --block 1 --arg x=s32:1\n{text}")
    write("none.cu", '__global__ void k() { printf("int main()"); } // int main() {}')
    assert "[7]" in command("run flags.cu --block 1 --arg x=s32:1").stdout
    assert "[7]" in command("run comment.cu --seed 1").stdout
    assert "no launch is given" in command("run none.cu", status=2).stderr
    assert "no launch is given" in command("run flags.cu --kernel k", status=2).stderr
    assert "own file" in command("run flags.cu --report flags.cu", status=2).stderr
    assert "after `--`" in command("run flags.cu 100", status=2).stderr
    assert not os.path.exists("ran")


def test_the_example_of_streams():
    assert "cudaSuccess; 0 of 4096" in ptxemu("run", PROGRAMS / "streamed_gemm.cu", "--sanitize")
    assert "4096 of 4096" in ptxemu("run", PROGRAMS / "streamed_gemm.cu", "-DFORGET_TO_WAIT", status=1)
