"""The limits of what a program may pass, and what the fuzzers have found."""

import ctypes
import struct
import threading

import pytest

from ptxemu.base import limits
from ptxemu.host.core import containers, fatbins
from ptxemu.host.status import ApiError
from tests.host.client import (
    INVALID_VALUE,
    NOT_SUPPORTED,
    Blas,
    count_of,
    driver,
    host,
    new_context,
    packed,
    runtime,
    upload,
    words,
)
from tests.host.running import in_program, run, under_exec
from tools.fuzzing.images import archive, elf, fatbin, fatbin_entry

INVALID_IMAGE, INVALID_PTX, CHILD_GRAPH, MOVE, ZSTD, LIBRARY = 200, 218, 4, 1, 0x8000, 4
FILE_NOT_FOUND, TO_HOST_ITSELF, TO_DEVICE = 301, 0, 1


@in_program
def move_into(graph, child):
    return runtime.status("cudaGraphAddNode", words(0), graph, 0, 0, 0, packed("i12xQi228x", CHILD_GRAPH, child, MOVE))


@under_exec
def test_a_graph_cannot_be_moved_into_itself_or_its_own_child():
    outer, inner = (runtime.get("cudaGraphCreate", 0) for _ in range(2))
    assert [move_into(outer, outer), move_into(outer, inner), move_into(inner, outer)] == [
        INVALID_VALUE,
        0,
        INVALID_VALUE,
    ]
    assert count_of("cudaGraphGetNodes", outer, 0) == 1
    runtime.cudaGraphDestroy(outer)


def test_graphs_nest_as_deep_as_the_limit():
    def program(limit):
        graphs = [runtime.get("cudaGraphCreate", 0) for _ in range(limit + 2)]
        assert list(map(move_into, graphs, graphs[1:])) == [0] * limit + [NOT_SUPPORTED]
        assert runtime.status("cudaGraphAddChildGraphNode", words(0), graphs[-1], 0, 0, graphs[0]) == NOT_SUPPORTED
        runtime.cudaGraphLaunch(runtime.get("cudaGraphInstantiate", graphs[0], 0), 0)
        runtime.cudaDeviceSynchronize()

    assert "limit of 64 graphs" in run(program, limits.MAX_GRAPH_NESTING).told


def test_a_graph_that_is_added_to_itself_stops_doubling(monkeypatch):
    def program():
        graph = runtime.get("cudaGraphCreate", 0)
        statuses = [runtime.status("cudaGraphAddChildGraphNode", words(0), graph, 0, 0, graph) for _ in range(40)]
        assert statuses == [0] * 7 + [NOT_SUPPORTED] * 33

    monkeypatch.setattr(limits, "MAX_CHILD_GRAPH_NODES", 63)
    assert "limit of 63 nodes" in run(program).told


def test_a_small_archive_cannot_unpack_to_more_than_a_link_takes(tmp_path, monkeypatch):
    def program(path):
        new_context()
        driver.cuLinkCreate_v2(0, 0, 0, link := words(0))
        assert driver.status("cuLinkAddFile_v2", link[0], LIBRARY, path, 0, 0, 0) == INVALID_PTX

    monkeypatch.setattr(limits, "MAX_LINKED_BYTES", 1 << 20)
    member = elf(62, [(b"__nv_relfatbin", fatbin([fatbin_entry(b" " * 400_000, flags=ZSTD)]))])
    (tmp_path / "a.a").write_bytes(archive([member] * 3))
    assert "larger than the limit of 1 MiB" in run(program, str(tmp_path / "a.a")).told


def test_a_file_that_is_too_large_is_not_read(tmp_path):
    def program(path):
        new_context()
        assert driver.status("cuModuleLoad", words(0), path) == INVALID_IMAGE

    with open(tmp_path / "sparse", "wb") as file:
        file.truncate(limits.MAX_IMAGE_BYTES + 1)
    assert f"limit of {2 << 30} bytes" in run(program, file.name).told


def test_sections_cannot_share_their_bytes():
    image = elf(190, [(b".a", b"12345678")])
    assert list(containers.sections(containers.reader_of(image), b".a")) == [b"12345678"]
    twice = image[:60] + b"\3" + image[61:] + image[-64:]
    with pytest.raises(ApiError, match="overlap"):
        list(containers.sections(containers.reader_of(twice), b".a"))


def test_a_table_of_run_paths_may_be_cut_short():
    image = elf(62, [(b".dynstr", b"\0a:b\0"), (b".dynamic", struct.pack("<3Q", 29, 1, 29))])
    assert list(containers.run_paths(containers.reader_of(image))) == ["a", "b"]


def test_a_fatbin_may_reach_its_limits_but_not_pass_them():
    entry = fatbin_entry(b"a", flags=ZSTD)
    assert len(list(fatbins.entries(fatbin([entry] * limits.MAX_FATBIN_ENTRIES)))) == 256
    with pytest.raises(ApiError, match="limit of 256 entries"):
        list(fatbins.entries(fatbin([entry] * 257)))
    [first] = fatbins.entries(fatbin([entry]))
    assert first._replace(plain_size=limits.MAX_UNPACKED_BYTES).unpacked() == b"a"
    with pytest.raises(ApiError, match=f"limit of {64 << 20} bytes"):
        first._replace(plain_size=limits.MAX_UNPACKED_BYTES + 1).unpacked()


def test_strings_and_arrays_have_limits():
    def program(longest, most):
        new_context()
        assert driver.status("cuModuleLoad", words(0), "a" * longest) == FILE_NOT_FOUND
        assert driver.status("cuModuleLoad", words(0), "a" * (longest + 1)) == INVALID_VALUE
        assert runtime.status("cudaSetValidDevices", (ctypes.c_int * (most + 1))(), most + 1) == INVALID_VALUE

    told = run(program, limits.MAX_STRING_BYTES, limits.MAX_ARRAY_LENGTH).told
    assert f"limit of {1 << 20} bytes in a string" in told and f"limit of {1 << 22} elements" in told


@under_exec
def test_a_copy_of_wild_size_is_judged_before_room_is_made_for_it():
    device, own = upload(0), words(0)
    runtime.cudaMemcpy2DAsync(device, 4, own, 4, 0, -1, TO_DEVICE, 0)
    assert runtime.status("cudaMemcpyAsync", own, own, 1 << 39, TO_HOST_ITSELF, 0) == INVALID_VALUE


def test_a_server_leaves_no_thread_waiting_for_connections():
    def program():
        pass

    before = set(threading.enumerate())
    run(program)
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
        assert not thread.is_alive()


def test_what_no_allocation_bounds_has_a_limit_in_cublas():
    def program(count, length):
        factors = 0, 0, 1, 1, 1, host("f", 1), upload(0), 1, 0, upload(0), 1, 0, host("f", 0), upload(0), 1, 0
        assert Blas().status("SgemmStridedBatched", *factors, count)
        assert Blas().status("Sdot_v2", length, upload(0), 0, upload(0), 0, host("f", 0))

    told = run(program, limits.MAX_BATCH + 1, limits.MAX_REPEATS + 1).told
    assert f"limit of {1 << 20} products" in told and f"limit of {1 << 25} elements" in told
