from tests.host.client import Dim3, arguments, download, driver, kernel, launch, runtime, upload
from tests.host.running import run
from tests.host.tools.sanitizing import sanitized
from tests.launch.test_family import DECLARATIONS, NESTED, program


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


def test_the_sanitizer_knows_what_a_kernel_has_had_filled():
    def parent(declarations):
        fill = kernel("call (%r0), __cudaCDP2MemsetAsync, (%p, 1, 4, 0);", declarations)
        launch(fill, address := runtime.get("cudaMalloc", 4))
        assert download(address, 1) == [0x01010101]

    assert sanitized(parent, DECLARATIONS.partition("64\n")[2]).kinds == []
