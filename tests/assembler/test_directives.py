import pytest

import ptxemu

SECTION = """.nv_intermediate_source_section { .code_block { .ir_name: "TileIR" .sourceFileName: 1
    .source_begin
        } any " text /*
    .source_end
} }"""


@pytest.mark.parametrize(
    ("text", "since", "before"),
    [
        ('.entry k .language "CUDA C++", 7 { ret; }', "9.2", "9.1"),
        (".func f .noreturn .language 3 { trap; } .entry k { ret; }", "9.2", "9.1"),
        (".entry k .minperctamemory 128 { ret; }", "9.4", "9.3"),
        (".entry k { .loc 1 1 1 .loc_intermediate 1 2 3 ret; }", "9.4", "9.3"),
        (SECTION + " .entry k { ret; }", "9.4", "9.3"),
        (".entry k { shape: .callprototype _ () .abi_preserve 8; }", "9.0", "8.8"),
        (".entry k { .reg .b128 wide; }", "8.3", "8.2"),
        (".global .attribute(.unified(1, 2)) .b32 a; .entry k { ret; }", "8.0", "7.8"),
        ('.entry k { .pragma "frequency 2"; }', "9.0", "8.8"),
    ],
)
def test_each_is_accepted_from_the_version_that_ptxas_asks_for(text, since, before):
    def module(version):
        return ptxemu.assemble(f'.version {version} .target sm_90 .address_size 64 .file 1 "a"\n{text}')

    module(since).kernel()(1, 1)
    with pytest.raises(ptxemu.AssemblyError, match=f"needs `.version {since}`"):
        module(before)
