import pytest

from tests.host.client import Dim3, arguments, download, driver, kernel, launch, runtime, upload
from tests.host.running import run
from tests.host.tools.sanitizing import sanitized
from tests.launch.test_family import DECLARATIONS, FIRE_AND_FORGET, NESTED, TAIL, child, entry, program


def test_a_stream_goes_on_only_when_all_that_its_kernel_launched_has_ended():
    def parent(text):
        log = upload(*[0] * 8)
        module = driver.get("cuModuleLoadData", text)
        for name, mark in ("root", 1), ("note", 6):
            function = driver.get("cuModuleGetFunction", module, name)
            runtime.cudaLaunchKernel(function, Dim3(1, 1, 1), Dim3(1, 1, 1), arguments(log, mark), 0, 0)
        assert download(log, 8) == [7, 1, 2, 3, 4, 4, 5, 6]

    assert run(parent, program(*NESTED)) == (0, "")
    assert sanitized(parent, program(*NESTED)).kinds == []


STORE = entry("store", "st.u32 [%log], %mark;")
SPAWN = entry("spawn", child("store", 1, FIRE_AND_FORGET))
NEW_STREAM_AND_EVENT = """.reg .b64 %e; .local .b64 made; cvta.local.u64 %q, made;
    call (%r), __cudaCDP2StreamCreateWithFlags, (%q, 1); ld.local.u64 %s, [made];
    call (%r), __cudaCDP2EventCreateWithFlags, (%q, 2); ld.local.u64 %e, [made];"""
RECORD, WAIT = "call (%r), __cudaCDP2EventRecord, (%e, 0);", "call (%r), __cudaCDP2StreamWaitEvent, (%s, %e, 0);"


@pytest.mark.parametrize(
    ("body", "blocks", "races"),
    [
        (child("spawn", 1) + child("store", 2), 1, False),
        (child("store", 1), 2, True),
        (child("store", 1) + child("store", 2, FIRE_AND_FORGET), 1, True),
        (child("store", 1, TAIL) + child("spawn", 2, FIRE_AND_FORGET), 1, False),
        (child("store", 1, TAIL), 2, False),
        (child("store", 1) + RECORD + WAIT + child("store", 2, "%s"), 1, False),
        (RECORD + child("store", 1) + WAIT + child("store", 2, "%s"), 1, True),
    ],
    ids=["a stream", "two blocks", "fire and forget", "a tail", "two tails", "an event", "an event too soon"],
)
def test_a_kernels_children_race_unless_something_orders_them(body, blocks, races):
    def parent(text, blocks):
        word = upload(0)
        root = driver.get("cuModuleGetFunction", driver.get("cuModuleLoadData", text), "root")
        runtime.cudaLaunchKernel(root, Dim3(blocks, 1, 1), Dim3(1, 1, 1), arguments(word, 0), 0, 0)
        download(word, 1)

    found = sanitized(parent, program(STORE, SPAWN, entry("root", NEW_STREAM_AND_EVENT + body)), blocks)
    assert found.kinds == ["race"] * races and ("the same kernel has led to" in found.told) == races


def test_the_sanitizer_knows_what_a_kernel_has_had_filled():
    def parent(declarations):
        fill = kernel("call (%r0), __cudaCDP2MemsetAsync, (%p, 1, 4, 0);", declarations)
        launch(fill, address := runtime.get("cudaMalloc", 4))
        assert download(address, 1) == [0x01010101]

    assert sanitized(parent, DECLARATIONS.partition("64\n")[2]).kinds == []
