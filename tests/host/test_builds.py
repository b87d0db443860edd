"""Builds under `exec`, and `run` of a whole program. All use nvcc from the wheel, as on a machine with no toolkit."""

import os
import shutil
import signal
import subprocess

import pytest

from ptxemu.host.libraries.build_tools import for_the_linker
from ptxemu.launch.cuda.wheels import nvcc_executable
from tests import extras
from tests.commands import PROGRAMS, command, start_python, write
from tests.host import running  # noqa: F401 (it skips where `exec` cannot run)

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
    with open(
        for_the_linker(f"@{write('list', 'my_libcudart_static.a' + chr(10) + '-lcudart_static')}")[1:]
    ) as changed:
        assert changed.read() == "my_libcudart_static.a\n-lcudart"


@pytest.mark.parametrize(
    ("flags", "advice"),
    [([], "-cudart shared"), (["-cudart=none", "-l:libcudart.so.13", "-gencode=arch=compute_90,code=sm_90"], "no PTX")],
)
def test_what_was_built_outside_is_told_how_to_rebuild(flags, advice):
    subprocess.run([nvcc_executable(), write("a.cu", PRINTING), *flags], check=True)
    output = start_python("-m", "ptxemu", "exec", "./a.out").communicate()[0]
    assert advice in output and "built for" not in output


def test_a_program_has_its_own_arguments_input_status_and_signals():
    text = """#include <csignal>
    #include <iostream>
    #include <unistd.h>
    int main(int count, char** words) {
        signal(SIGINT, [](int) { _exit(42); });
        std::string line;
        std::cin >> line;
        std::cout << GREETING << words[1] << line << std::endl;
        if (line == "abort") abort();
        if (line == "wait") pause();
        return count;
    }"""
    words = "run", write("my $app.cu", text), "-D", 'GREETING="hi, "', "--", "--block", "-h"
    assert ptxemu(*words, input="there", status=3) == "hi, --blockthere\n"
    ptxemu(*words, input="abort", status=-signal.SIGABRT)
    with start_python("-m", "ptxemu", *words, stdin=subprocess.PIPE, start_new_session=True) as process:
        print("wait", file=process.stdin, flush=True)
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == 42


def test_it_follows_its_files_and_the_chip():
    main = "__device__ int value();\n" + PRINTING.replace("__CUDA_ARCH_LIST__", "__CUDA_ARCH_LIST__ + value()")
    write("a.cu", main)
    write("b.cu", '#include "b.h"\n__device__ int value() { return VALUE; }')
    for value in 1, 2:
        write("b.h", f"#define VALUE {value}")
        assert ptxemu("run", "--chip", "a100", "a.cu", "--link", "b.cu") == f"built for {800 + value}\n"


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


def test_the_examples():
    assert ptxemu("run", PROGRAMS / "vector_add.cu", "--", 300) == "300 sums in 2 blocks, 0 wrong\n"
    assert "cudaSuccess; 0 of 4096" in ptxemu("run", PROGRAMS / "streamed_gemm.cu", "--sanitize")
    assert "4096 of 4096" in ptxemu("run", PROGRAMS / "streamed_gemm.cu", "-DFORGET_TO_WAIT", status=1)


def test_a_program_can_use_tensor_memory():
    source = """#include <cstdio>
    #include <cuda/ptx>
    namespace ptx = cuda::ptx;
    __global__ void k() {
        __shared__ uint32_t address;
        uint32_t given[1] = {3 * threadIdx.x}, taken[1];
        ptx::tcgen05_alloc(ptx::cta_group_1, &address, 32);
        __syncthreads();
        ptx::tcgen05_st_32x32b(address, given);
        ptx::tcgen05_wait_st();
        ptx::tcgen05_ld_16x64b(taken, address);
        ptx::tcgen05_wait_ld();
        if (threadIdx.x == 1) printf("%u\\n", taken[0]);
        ptx::tcgen05_dealloc(ptx::cta_group_1, address, 32);
    }
    int main() { k<<<1, 32>>>(); return cudaDeviceSynchronize(); }"""
    assert ptxemu("run", "--chip", "b200", write("a.cu", source)) == "24\n"
