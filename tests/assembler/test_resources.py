"""The limits are those that ptxas 13.0 names when it refuses."""

import pytest

import ptxemu


def module(text, target="sm_90", version="9.0"):
    return ptxemu.assemble(f".version {version} .target {target} .address_size 64 {text}")


@pytest.mark.parametrize(
    ("target", "limit"),
    [("sm_80", 0xC000), ("sm_90", 0xC000), ("sm_90a", 0x38C00), ("sm_100f", 0xC000), ("sm_120a", 0x18C00)],
)
def test_static_shared_memory_counts_what_a_kernel_can_reach(target, limit):
    def text(size):
        variables = f".shared .b8 unused[{limit}], far[{size - 16}]; .func f {{ st.shared.b8 [far], 0; }}"
        return f"{variables} .entry k {{ .shared .b8 own[16]; call f; }}"

    module(text(limit), target)
    with pytest.raises(ptxemu.AssemblyError, match=f"the limit is {limit} for {target}"):
        module(text(limit + 1), target)


def test_shared_memory_adds_up_over_linked_modules():
    first = module(".extern .func f(); .shared .b8 a[30000]; .entry k { st.shared.b8 [a], 0; call f; }")
    second = module(".shared .b8 b[30000]; .visible .func f() { st.shared.b8 [b], 0; }")
    with pytest.raises(ptxemu.AssemblyError, match="take 60000 bytes"):
        ptxemu.link([first, second])


@pytest.mark.parametrize(
    ("version", "target", "limit"), [("8.0", "sm_90", 4352), ("8.1", "sm_60", 4352), ("8.1", "sm_70", 32764)]
)
def test_parameters(version, target, limit):
    module(f".entry k(.param .b8 a[{limit}]) {{}}", target, version)
    with pytest.raises(ptxemu.AssemblyError, match=f"the limit is {limit}"):
        module(f".entry k(.param .b8 a[{limit + 1}]) {{}}", target, version)
