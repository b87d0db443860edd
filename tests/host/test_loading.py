"""Modules, libraries and links that a program makes while it runs."""

import ctypes
import importlib.metadata
import os
import subprocess

import pytest

from ptxemu.launch.cuda.wheels import nvcc_executable
from tests import extras
from tests.host.client import (
    HEADER,
    INVALID_HANDLE,
    INVALID_VALUE,
    Library,
    driver,
    ints,
    new_context,
    packed,
    stored_by,
    words,
)
from tests.host.running import run, under_exec

INVALID_IMAGE, NO_BINARY, INVALID_PTX, FILE_NOT_FOUND, NOT_FOUND, INVALID_SOURCE = 200, 209, 218, 301, 500, 300
ERROR_LOG, ERROR_LOG_BYTES = 5, 6
PTX = 1

PLAIN = f"""{HEADER}
.visible .global .u32 start = 41;
.visible .global .attribute(.managed) .u32 both = 7;
.visible .entry idle() {{ ret; }}
.visible .entry k(.param .u64 out) {{
    .reg .u64 %p; .reg .u32 %v;
    ld.param.u64 %p, [out]; atom.global.add.u32 %v, [start], 1; st.u32 [%p], %v; ret;
}}"""
CALLER = f"""{HEADER}
.extern .func (.param .b32 r) triple(.param .b32 x);
.visible .entry k(.param .u64 out) {{
    .reg .u64 %p; .reg .u32 %v; .param .b32 a, b;
    st.param.u32 [a], 14; call (b), triple, (a); ld.param.u32 %v, [b];
    ld.param.u64 %p, [out]; st.u32 [%p], %v; ret;
}}"""
CALLEE = f"""{HEADER}
.visible .func (.param .b32 r) triple(.param .b32 x) {{
    .reg .u32 %v; ld.param.u32 %v, [x]; mul.lo.u32 %v, %v, 3; st.param.u32 [r], %v; ret;
}}"""
CUDA_CALLER = 'extern "C" __device__ int triple(int); extern "C" __global__ void k(int* p) { *p = triple(14); }'
CUDA_CALLEE = 'extern "C" __device__ int triple(int x) { return 3 * x; }'


@under_exec
def test_a_library_lists_its_kernels_and_variables():
    driver.cuInit(0)
    library = driver.get("cuLibraryLoadData", PLAIN, 0, 0, 0, 0, 0, 0)
    kernel = driver.get("cuLibraryGetKernel", library, "k")
    new_context()
    assert driver.get("cuLibraryGetKernelCount", library, type=ctypes.c_int) == 2
    driver.cuLibraryEnumerateKernels(kernels := (ctypes.c_size_t * 2)(), 2, library)
    assert {driver.get("cuKernelGetName", each, type=ctypes.c_char_p) for each in kernels} == {b"idle", b"k"}
    assert driver.get("cuKernelGetLibrary", kernel) == library
    assert driver.get("cuKernelGetAttribute", 0, kernel, 0, type=ctypes.c_int) == 1024
    driver.cuKernelSetAttribute(8, 60000, kernel, 0)
    function = driver.get("cuKernelGetFunction", kernel)
    assert driver.get("cuFuncGetAttribute", 8, function, type=ctypes.c_int) == 60000
    assert [stored_by(kernel), stored_by(function)] == [41, 42]
    driver.cuMemcpyHtoD_v2(driver.get("cuLibraryGetGlobal", 0, library, "start"), ints(5), 4)
    assert stored_by(kernel) == 5
    assert ctypes.c_int.from_address(driver.get("cuLibraryGetManaged", 0, library, "both")).value == 7
    assert driver.status("cuLibraryGetManaged", packed("Q", 0), 0, library, "start") == NOT_FOUND
    assert driver.status("cuLibraryGetKernel", packed("Q", 0), library, "start") == NOT_FOUND
    assert driver.status("cuModuleUnload", driver.get("cuLibraryGetModule", library)) == 800
    driver.cuLibraryUnload(library)


@under_exec
def test_a_module_ends_with_its_context_and_a_library_does_not():
    context = new_context()
    module, library = driver.get("cuModuleLoadData", PLAIN), driver.get("cuLibraryLoadData", PLAIN, 0, 0, 0, 0, 0, 0)
    driver.cuCtxDestroy_v2(context)
    new_context()
    assert stored_by(driver.get("cuLibraryGetKernel", library, "k")) == 41
    assert driver.status("cuModuleGetFunction", packed("Q", 0), module, "k") == INVALID_HANDLE


def test_a_file_is_found_from_the_programs_own_folder(tmp_path):
    def program(folder):
        new_context()
        os.chdir(folder)
        assert stored_by(driver.get("cuModuleGetFunction", driver.get("cuModuleLoad", "plain.ptx"), "k")) == 41
        assert driver.status("cuModuleLoad", packed("Q", 0), "absent.ptx") == FILE_NOT_FOUND

    (tmp_path / "plain.ptx").write_text(PLAIN)
    assert run(program, str(tmp_path)) == (0, "")


def test_a_wrong_image_fails_with_a_log():
    def program():
        def load(image, room=2000):
            log = ctypes.create_string_buffer(b"#" * 2000)
            values = (ctypes.c_size_t * 2)(ctypes.addressof(log), room)
            status = driver.status(
                "cuModuleLoadDataEx", packed("Q", 0), image, 2, ints(ERROR_LOG, ERROR_LOG_BYTES), values
            )
            return status, log.value, values[1]

        new_context()
        status, log, size = load(PLAIN.replace("%v;\n", "%w;\n"))
        assert status == INVALID_PTX
        assert b"%v" in log and size == len(log)
        assert load(PLAIN.replace("%v;\n", "%w;\n"), 8)[1:] == (log[:7], 8)
        assert load(PLAIN) == (0, b"", 0)
        assert load(CALLER)[0] == INVALID_PTX
        assert load("neither one thing nor another")[0] == INVALID_IMAGE
        assert load(0)[0] == INVALID_VALUE
        assert load(b"\x7fELF" + bytes(100))[0] == INVALID_IMAGE
        assert driver.status("cuModuleLoadDataEx", packed("Q", 0), PLAIN, 1, ints(999), packed("Q", 0)) == INVALID_VALUE

    assert "`%v`" in run(program).told


def test_the_driver_links_and_its_image_can_be_kept(tmp_path):
    def program(path):
        def add(text, name):
            return driver.status("cuLinkAddData_v2", link, PTX, text, len(text) + 1, name, 0, 0, 0)

        new_context()
        log, handle = ctypes.create_string_buffer(2000), ctypes.c_size_t()
        values = (ctypes.c_size_t * 2)(ctypes.addressof(log), 2000)
        driver.cuLinkCreate_v2(2, ints(ERROR_LOG, ERROR_LOG_BYTES), values, ctypes.byref(handle))
        link, image, size = handle.value, ctypes.c_void_p(), ctypes.c_size_t()
        assert add(CALLER, "caller") == 0
        assert driver.status("cuLinkComplete", link, ctypes.byref(image), ctypes.byref(size)) == INVALID_SOURCE
        assert b"triple" in log.value

        driver.cuLinkCreate_v2(0, 0, 0, ctypes.byref(handle))
        link = handle.value
        assert add(CALLEE.replace("mul.lo", "mull"), "wrong") == INVALID_PTX
        driver.cuLinkCreate_v2(0, 0, 0, ctypes.byref(handle))
        link = handle.value
        assert add(CALLER, 'a "name"\nof two lines') == add(CALLEE, 0) == 0
        driver.cuLinkComplete(link, ctypes.byref(image), ctypes.byref(size))
        with open(path, "wb") as file:
            file.write(ctypes.string_at(image, size.value))
        driver.cuLinkDestroy(link)

    def later(path):
        new_context()
        assert stored_by(driver.get("cuModuleGetFunction", driver.get("cuModuleLoad", path), "k")) == 42

    assert "`triple` is `.extern`, and nothing defines it" in run(program, str(tmp_path / "kept")).told
    assert run(later, str(tmp_path / "kept")) == (0, "")


def test_an_input_of_a_link_can_have_its_own_log():
    def program():
        new_context()
        driver.cuLinkCreate_v2(0, 0, 0, link := words(0))
        log, wrong = ctypes.create_string_buffer(2000), CALLEE.replace("mul.lo", "mull")
        options = 2, ints(ERROR_LOG, ERROR_LOG_BYTES), words(ctypes.addressof(log), 2000)
        assert driver.status("cuLinkAddData_v2", link[0], PTX, wrong, len(wrong), 0, *options) == INVALID_PTX
        assert b"mull" in log.value

    assert "mull" in run(program).told


def link_and_run(inputs, options=("-arch=sm_90",)):
    """A program. An input is PTX, a file's path, or CUDA C++ with the name of what NVRTC is to make of it."""
    linker, compiler, handle = Library("libnvJitLink.so.13"), Library("libnvrtc.so.13"), ctypes.c_size_t()

    def strings(texts):
        return len(texts), (ctypes.c_char_p * len(texts))(*(each.encode() for each in texts))

    def fetched(library, getter, handle):
        getattr(library, f"{getter}Size")(handle, ctypes.byref(size := ctypes.c_size_t()))
        getattr(library, getter)(handle, result := ctypes.create_string_buffer(size.value))
        return result.raw

    new_context()
    assert linker.status("nvJitLinkCreate", ctypes.byref(handle), 0, 0) == 2
    link = linker.get("__nvJitLinkCreate_13_0", *strings(options))
    for each in inputs:
        if isinstance(each, tuple):
            program, is_ir = compiler.get("nvrtcCreateProgram", each[0], "unit.cu", 0, 0, 0), each[1] == "LTOIR"
            compiler.nvrtcCompileProgram(program, *strings(["-arch=sm_90", "-rdc=true", *["-dlto"] * is_ir]))
            image = fetched(compiler, f"nvrtcGet{each[1]}", program)
            linker.nvJitLinkAddData(link, ["CUBIN", "PTX", "LTOIR"].index(each[1]) + 1, image, len(image), 0)
        elif each.startswith("/"):
            linker.nvJitLinkAddFile(link, 10, each)
        else:
            linker.nvJitLinkAddData(link, 2, each, len(each), "text")
    linker.nvJitLinkComplete(link)
    module = driver.get("cuModuleLoadData", fetched(linker, "nvJitLinkGetLinkedCubin", link))
    assert stored_by(driver.get("cuModuleGetFunction", module, "k")) == 42


def test_nvjitlink_links_ptx():
    assert run(link_and_run, [CALLER, CALLEE]) == (0, "")


@pytest.mark.parametrize("kinds", ["CUBIN PTX", "LTOIR LTOIR", "PTX LTOIR", "LTOIR CUBIN"])
def test_what_nvrtc_compiles_is_linked(kinds):
    for wheel in ["nvidia-cuda-nvrtc", *["nvidia-nvjitlink"] * ("LTOIR" in kinds)]:
        if not list(importlib.metadata.distributions(name=wheel)):
            pytest.skip(f"it takes {wheel}")
    inputs = list(zip([CUDA_CALLER, CUDA_CALLEE], kinds.split(), strict=True))
    assert run(link_and_run, inputs, ["-arch=sm_90", *["-lto"] * ("LTOIR" in kinds)]) == (0, "")


def built(folder, name, text, *flags):
    extras.require_host_compiler()
    (folder / f"{name}.cu").write_text(text)
    subprocess.run([nvcc_executable(), "-arch=sm_90", *flags, f"{name}.cu", "-o", name], cwd=folder, check=True)
    return str(folder / name)


def test_an_archive_gives_only_the_objects_that_are_needed(tmp_path):
    callee = built(tmp_path, "callee", CUDA_CALLEE, "-dc")
    unwanted = built(tmp_path, "other", CUDA_CALLER.replace("triple", "absent"), "-dc")
    subprocess.run(["ar", "rc", tmp_path / "both.a", unwanted, callee], check=True)
    assert run(link_and_run, [CALLER, str(tmp_path / "both.a")]) == (0, "")
    assert run(link_and_run, [CALLER, callee]) == (0, "")


def test_a_cubin_runs_if_it_holds_its_ptx(tmp_path):
    def program(with_lines, without, wrapped):
        new_context()
        with open(with_lines, "rb") as file:
            function = driver.get("cuModuleGetFunction", driver.get("cuModuleLoadData", file.read()), "k")
        assert stored_by(function) == 42
        assert driver.get("cuFuncGetAttribute", 0, function, type=ctypes.c_int) == 96
        assert stored_by(driver.get("cuModuleGetFunction", driver.get("cuModuleLoad", wrapped), "k")) == 42
        assert driver.status("cuModuleLoad", packed("Q", 0), without) == NO_BINARY

    text = CUDA_CALLEE + CUDA_CALLER.replace("void k", "void __launch_bounds__(96) k")
    cubins = built(tmp_path, "lines", text, "-cubin", "-lineinfo"), built(tmp_path, "bare", text, "-cubin")
    wrapped = built(tmp_path, "wrapped", text, "-fatbin", "-lineinfo", "-arch=compute_90", "-code=sm_90")
    assert "compile with `-lineinfo`" in run(program, *cubins, wrapped).told
