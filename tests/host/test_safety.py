"""Who can reach the server, and what is left when either side dies."""

import contextlib
import ctypes
import os
import re
import signal
import stat
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest

from ptxemu.host.child import run_child
from ptxemu.host.core.listeners import Reporter
from ptxemu.host.core.process import ExecSettings
from ptxemu.host.declaration import export_of
from ptxemu.host.libraries.catalogue import DRIVER, LIBRARIES
from ptxemu.host.libraries.folder import installed
from ptxemu.host.server import Server
from tests.host.client import download, kernel, launch, runtime, upload
from tests.host.running import command_for, run

RUNTIME = next(each for each in LIBRARIES if each.soname == "libcudart.so.13")
EXEC = [sys.executable, "-m", "ptxemu", "exec", "--"]
FOR_EVER = "again: red.add.u32 [%p], 1; bra again;"


@contextlib.contextmanager
def started(command, **keywords):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*EXEC, *command], text=True, start_new_session=True, **pipes, **keywords) as server:
        try:
            yield server
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


def busy():
    runtime.get("cudaMallocHost", 64)
    launch(kernel(FOR_EVER), upload(0))
    print(os.getpid(), flush=True)
    runtime.cudaDeviceSynchronize()


def idle():
    upload(0)
    print(os.getpid(), flush=True)
    time.sleep(100)


def test_input_output_and_status_are_the_program_s():
    result = subprocess.run([*EXEC, "sh", "-c", "tr a b; exit 7"], input="a", capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (7, "b", "")


def test_a_reported_fault_fails_a_program_that_succeeds():
    def program():
        launch(kernel("trap;"))
        runtime.status("cudaDeviceSynchronize")

    result = subprocess.run([*EXEC, *command_for(program)], capture_output=True, text=True)
    assert result.returncode == 1 and "fault[trap]" in result.stderr


def test_the_server_dies_as_its_program_does_even_in_a_kernel(tmp_path):
    with started(command_for(busy), env={**os.environ, "TMPDIR": str(tmp_path)}) as server:
        pid = int(server.stdout.readline())
        time.sleep(0.3)
        os.kill(pid, signal.SIGKILL)
        assert server.communicate(timeout=30) == ("", "")
        assert server.returncode == -signal.SIGKILL
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("program", [busy, idle])
def test_a_grandchild_ends_if_the_server_is_killed(program, tmp_path):
    command = ["sh", "-c", '"$@"; true', "sh", *command_for(program)]
    with started(command, env={**os.environ, "TMPDIR": str(tmp_path)}) as server:
        server.stdout.readline()
        server.kill()
        # The pipes close only when every process that holds them has ended.
        assert "`ptxemu exec` has ended" in server.communicate(timeout=30)[1]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_the_program_gets_an_interrupt_once(send):
    def program():
        import signal

        caught = []
        signal.signal(signal.SIGINT, lambda *_: caught.append(download(address, 1)))
        address = upload(5)
        print("ready", flush=True)
        while not caught:
            time.sleep(0.01)
        time.sleep(0.5)
        print(caught)

    with started(command_for(program)) as server:
        server.stdout.readline()
        send(server.pid, signal.SIGINT)
        assert server.communicate(timeout=30) == ("[[5]]\n", "")
        assert server.returncode == 0


def test_the_server_s_only_sockets_are_unix_ones():
    with started(command_for(idle)) as server:
        server.stdout.readline()
        links = [os.readlink(each) for each in Path(f"/proc/{server.pid}/fd").iterdir()]
        sockets = {link[8:-1] for link in links if link.startswith("socket:")}
        assert sockets and sockets <= {row.split()[6] for row in Path("/proc/net/unix").read_text().splitlines()}


def test_another_user_s_process_is_not_served(monkeypatch):
    def serve(listening):
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        return Server(listening, ExecSettings(Reporter(print)))

    assert run_child(command_for(idle), serve) == 2


@pytest.mark.skipif(os.geteuid() != 0, reason="it takes root to be two users")
def test_a_process_takes_no_orders_from_another_user_s_server(monkeypatch):
    def program():
        function = ctypes.CDLL("libcudart.so.13").cudaGetLastError
        os.setuid(65534)
        function()

    def serve(listening):
        monkeypatch.setattr(os, "geteuid", lambda: 65534)
        return Server(listening, ExecSettings(Reporter(print)))

    assert run_child(command_for(program), serve) == 2


def test_a_system_that_forbids_reading_the_program_s_memory_is_named():
    def forbid():
        """A seccomp filter that fails `process_vm_readv` with EPERM, as a container's may."""
        rules = [(0x20, 0, 0, 0), (0x15, 0, 1, 310), (6, 0, 0, 0x5_0001), (6, 0, 0, 0x7FFF_0000)]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
        prctl = ctypes.CDLL(None).prctl
        assert prctl(38, 1, 0, 0, 0) == prctl(22, 2, struct.pack("HP", len(rules), ctypes.addressof(code))) == 0

    result = subprocess.run([*EXEC, *command_for(idle)], capture_output=True, text=True, preexec_fn=forbid)
    assert result.returncode == 2 and "does not let ptxemu read the memory" in result.stderr


def test_libraries_are_not_taken_from_where_others_can_write(tmp_path, monkeypatch):
    def library():
        with installed() as variables:
            path = Path(variables["LD_PRELOAD"].split(":")[-1])
            return path, path.read_bytes()

    monkeypatch.setenv("PTXEMU_CACHE_DIR", str(cache := tmp_path / "cache"))
    path, content = library()
    assert path.is_relative_to(cache) and stat.S_IMODE(path.parent.stat().st_mode) == 0o700
    path.write_bytes(b"damaged")
    assert library() == (path, content)
    cache.chmod(0o777)
    elsewhere, _ = library()
    assert not elsewhere.is_relative_to(cache) and not elsewhere.parent.exists()


def test_no_function_can_be_made_to_harm_the_server(scratch):
    """Every name is called with wild words, and with words that mean something but in the wrong places."""

    def program(names):
        import random

        generator, scratch = random.Random(1), ctypes.create_string_buffer(1 << 16)
        for soname, name in names * 2:
            runtime.status("cudaDeviceReset")
            real = [upload(0, 0), runtime.get("cudaStreamCreate"), runtime.get("cudaEventCreate")]
            words = [0, 0, 1, 2, 4, -1, 1 << 31, 1 << 40, 1 << 62, *real, *[ctypes.addressof(scratch)] * 4]
            ctypes.memset(scratch, generator.choice([0, 1, 255]), 4096)
            ctypes.CDLL(soname)[name](*(ctypes.c_int64(generator.choice(words)) for _ in range(24)))
        runtime.status("cudaDeviceReset")
        assert download(upload(3), 1) == [3]

    # A wild function for the program to call would crash it, here as with CUDA.
    takes_a_function = re.compile("Callback|HostFunc|HostNode|UserObject|PotentialBlockSize|^ptxemu")
    names = [
        (library.soname, name)
        for library in (DRIVER, RUNTIME)
        for name in library.exports
        if export_of(library, name).function and not takes_a_function.search(name) and "_pt" not in name
    ]
    assert "bug in ptxemu" not in (told := run(program, names).told), told
