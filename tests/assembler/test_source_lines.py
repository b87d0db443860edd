import pytest

import ptxemu

MODULE = """.version 8.0
.target sm_90
.address_size 64
.file 1 "{folder}/kernel.cu"
.file 2 "{folder}/mine.cuh"
.file 3 "/usr/local/cuda-13.0/include/mma.h"
.entry k() {{
    .loc 1 2 0
    {locations}
    trap;
}}"""
INLINED = ".loc {} 1, function_name f, inlined_at {}\n".format


@pytest.mark.parametrize(
    ("locations", "expected"),
    [
        ("", "kernel.cu:2: second();"),
        (INLINED("3 50", "1 2 0"), "kernel.cu:2: second();"),
        (INLINED("3 50", "1 2 0") + INLINED("3 70", "3 50 1"), "kernel.cu:2: second();"),
        (INLINED("2 9", "1 2 0"), "mine.cuh:9"),
        (INLINED("2 9", "1 2 0") + INLINED("3 70", "2 9 1"), "mine.cuh:9"),
        (INLINED("2 0", "1 2 0"), "kernel.cu:2: second();"),
    ],
)
def test_a_fault_is_charged_to_the_innermost_line_of_the_users(tmp_path, locations, expected):
    (tmp_path / "kernel.cu").write_text("first();\n    second();\n")
    with pytest.raises(ptxemu.KernelFault) as caught:
        ptxemu.assemble(MODULE.format(folder=tmp_path, locations=locations)).kernel()(1, 1)
    assert f"compiled from {expected}" in caught.value.notes
