import re
from pathlib import Path

import pytest

import ptxemu
from ptxemu.base import limits
from tests.commands import PROGRAMS, start_python
from tests.kernels import fault_of, kernel, kernel_text

UNITS = {"": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
PRINTF = ".extern .func (.param .b32 n) vprintf(.param .b64 f, .param .b64 v); .global .b8 text[] = {33, 0};"
DESCEND = """.func descend(.reg .b32 %n)
    { .reg .pred %done; setp.eq.u32 %done, %n, 0; @%done ret; sub.u32 %n, %n, 1; call descend, (%n); }"""


def test_the_manual_states_every_limit():
    page = (Path(__file__).parents[2] / "docs/reference/limits.md").read_text()
    rows = re.findall(r"^\| `([A-Z_]+)` \| ([\d,]+) ?(\w*) \|", page, re.MULTILINE)
    stated = {name: int(number.replace(",", "")) * UNITS[unit] for name, number, unit in rows}
    assert stated == {name: value for name, value in vars(limits).items() if name.isupper()}


@pytest.mark.parametrize(
    ("limit", "text_of_size"),
    [
        (limits.MAX_REGISTER_RANGE, lambda n: kernel_text(f".reg .b32 r<{n}>;")),
        (limits.MAX_VARIABLE_RANGE, lambda n: kernel_text(f".local .b8 v<{n}>;")),
        (limits.MAX_DIMENSIONS, lambda n: kernel_text(f".local .b8 v{'[1]' * n};")),
        (limits.MAX_GLOBAL_BYTES, lambda n: kernel_text(f".global .b8 u[8], v[{n - 8}];")),
        (limits.MAX_CONST_BYTES, lambda n: kernel_text("", before=f".const .b8 u[8], v[{n - 8}];")),
        (227 << 10, lambda n: kernel_text(f".shared .b8 v[{n}];")),
        (limits.MAX_LOCAL_BYTES, lambda n: kernel_text(f".local .b8 u[8], v[{n - 8}];")),
        (32764, lambda n: kernel_text("", before=f".entry wide(.param .b8 v[{n}]) {{}}")),
        (limits.MAX_ALIGNMENT, lambda n: kernel_text(f".local .align {1 << (n - 1).bit_length()} .b8 v;")),
    ],
)
def test_a_declaration_may_reach_its_limit_but_not_pass_it(limit, text_of_size):
    assert "k" in ptxemu.assemble(text_of_size(limit)).kernels
    with pytest.raises(ptxemu.AssemblyError, match=rf"\b{limit}\b"):
        ptxemu.assemble(text_of_size(limit + 1))


@pytest.mark.parametrize(
    ("name", "needed", "body"),
    [
        ("MAX_REGISTERS_IN_USE", 4, "add.u32 %r0, %r1, %r2;"),
        ("MAX_RANGED_VARIABLES", 9, ".global .b8 u<4>; { .local .b8 v<5>; }"),
        ("MAX_RANGED_VARIABLES", 9, ".global .texref u<4>; .global .texref v<5>;"),
    ],
)
def test_limits_on_a_total(monkeypatch, name, needed, body):
    monkeypatch.setattr(limits, name, needed)
    assert kernel(body, "").name == "k"
    monkeypatch.setattr(limits, name, needed - 1)
    with pytest.raises(ptxemu.AssemblyError, match=rf"(limit is|at most) {needed - 1}"):
        kernel(body, "")


def test_call_depth(monkeypatch):
    def descend(depth):
        return kernel(f"call descend, ({depth});", "", before=DESCEND)(1, 1)

    descend(limits.STACK_BYTES // 16)
    assert fault_of(descend, limits.STACK_BYTES // 16 + 1).kind == "stack-overflow"
    monkeypatch.setattr(limits, "MAX_CALL_REGISTER_BYTES", 1 << 20)
    assert "take more than 1 MiB" in fault_of(descend, 4000).message


def test_printf_in_an_endless_loop(monkeypatch):
    monkeypatch.setattr(limits, "MAX_PRINTF_CALLS", 100)
    endless = kernel("mov.u64 %d0, text; again: call (%r0), vprintf, (%d0, 0); bra again;", "", before=PRINTF)
    fault = fault_of(endless, 1, 32)
    assert (fault.kind, fault.stdout) == ("output-limit", "!" * 100)


def test_a_cluster_that_would_exhaust_the_host_is_refused():
    with pytest.raises(ptxemu.LaunchError, match="more than 4 GiB") as caught:
        kernel(f".local .b8 v[{limits.MAX_LOCAL_BYTES}];", "")(16, 1024, cluster=16)
    assert caught.value.limit == "host memory"


@pytest.mark.parametrize("body", ["", ".reg .pred %never; @%never call nothing;"])
def test_max_steps_ends_a_huge_grid_of_warps_that_do_nothing(body):
    idle = ptxemu.assemble(f".version 9.0 .target sm_90 .address_size 64 .func nothing() {{}} .entry k() {{{body}}}")
    assert fault_of(idle.kernel(), (2**31 - 1, 65535, 65535), 32, max_steps=100).kind == "step-limit"


def test_refusals_and_ordinary_launches_in_two_gibibytes_of_address_space(tmp_path):
    resource = pytest.importorskip("resource")
    cases = [
        (3, kernel_text(".reg .b32 r<2000000000>;"), ""),
        (3, kernel_text(f".global .b8 v[2][{1 << 39}] = {{{{1}}, {{2}}}};"), ""),
        (3, kernel_text("{" * 100_000 + "}" * 100_000), ""),
        (3, kernel_text("".join(f".global .b8 v{n}_<4096>;" for n in range(1000))), ""),
        (2, kernel_text(f".global .b8 v[{8 << 30}];"), "--arg null"),
        (2, kernel_text(""), f"--arg u8:{1 << 40}"),
        (2, kernel_text(""), f"--arg u8:{8 << 30}"),
        (2, kernel_text(""), f"--arg null --shared-mem {1 << 40}"),
        (2, kernel_text(""), f"--arg null --grid {1 << 40}"),
        (1, kernel_text("call f;", before=".func f() { .local .b8 v[30000]; call f; }"), "--arg null"),
        (0, (PROGRAMS / "saxpy.ptx").read_text(), ""),
    ]
    script = ["from tests.commands import command"]
    for number, (status, text, flags) in enumerate(cases):
        (file := tmp_path / f"{number}.ptx").write_text(text)
        script.append(f"command({f'run {file} --block 256 {flags}'!r}, {status})")
    process = start_python(
        "-c",
        "\n".join(script),
        environment={"OPENBLAS_NUM_THREADS": "1"},  # NumPy reserves address space for each core.
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30)),
    )
    assert process.communicate()[0] == ""
    assert process.returncode == 0


def test_a_link_may_reach_its_limits_but_not_pass_them(monkeypatch):
    module = ptxemu.assemble(text := kernel_text("").replace(".visible", ""))
    monkeypatch.setattr(limits, "MAX_LINKED_FILES", 3)
    assert len(ptxemu.link([module] * 3).kernels) == 3
    with pytest.raises(ptxemu.AssemblyError, match="more files to link than the limit of 3"):
        ptxemu.link([module] * 4)
    monkeypatch.setattr(limits, "MAX_LINKED_BYTES", 2 * len(text))
    assert len(ptxemu.link([module] * 2).kernels) == 2
    with pytest.raises(ptxemu.AssemblyError, match="larger than the limit"):
        ptxemu.link([module] * 3)
