import pickle

import numpy as np
import pytest

import ptxemu
from tests.commands import write
from tests.extras import require, require_host_compiler
from tests.kernels import kernel_text
from tests.pages import Page
from tests.systems import IS_WINDOWS

pytest.importorskip("IPython")

HOSTILE = "<script>alert(1)</script><img src=x>"
STORE = kernel_text("mad.wide.u32 %d0, %t, 4, %out;\nst.global.u32 [%d0], %t;")


@pytest.fixture
def shell(tmp_path, monkeypatch):
    from IPython.core.interactiveshell import InteractiveShell

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shell = InteractiveShell.instance()
    shell.display_formatter.active_types = shell.display_formatter.format_types
    shell.run_cell("%load_ext ptxemu")
    yield shell
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()


def run(shell, cell, *, fails=False):
    """Its HTML, and what it has printed."""
    from IPython.utils.capture import capture_output

    with capture_output() as captured:
        assert shell.run_cell(cell).success != fails, captured.stdout
    return Page("".join(each.data.get("text/html", "") for each in captured.outputs)), captured.stdout + captured.stderr


def is_only_text(page, *texts):
    tags = {each["tag"] for each in page.elements}
    return not {"script", "img", "b"} & tags and "\x1b" not in page.text and all(each in page.text for each in texts)


def test_a_cell_takes_options_comments_and_the_notebooks_arrays(shell):
    shell.user_ns |= {"y": (y := np.zeros(4, np.uint32)), "want": np.arange(4, dtype=np.uint32), "n": 4}
    page, _ = run(shell, f"%%ptx stores --block {{n}} --arg out=@y\n// ptxemu: --expect out=@want\n{STORE}")
    assert y.tolist() == [0, 1, 2, 3] and "[0 1 2 3]" in page.text and "ok: `out` as expected" in page.text
    shell.user_ns["stores"].kernel()(1, 2, [z := np.full(2, 9, np.uint32)])
    assert z.tolist() == [0, 1]


def test_a_cell_with_no_launch_is_only_assembled(shell):
    run(shell, f"%%ptx stores\n{STORE}")
    assert shell.user_ns["stores"].kernels == ["k"]


def test_a_fault_is_shown_once_with_the_cells_own_line(shell):
    page, printed = run(shell, f"%%ptx --block 4 --arg u32:3\n{STORE}", fails=True)
    line = 2 + STORE[: STORE.index("st.global")].count("\n")
    assert f"cell.ptx:{line}:1: fault[out-of-bounds]" in page.text and "lane 3" in page.text
    assert "fault[out-of-bounds]" in printed and "lane 3" not in printed and "ptxemu/" not in printed


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--block 4 --arg y=u32:4 --expect y=1", "3 of 4 elements differ"),
        ("--block 4 --arg y=u32:4 --expect-fault trap", "but the kernel finished"),
        ("--block 4 --arg @nothing", "no earlier buffer is named `nothing`"),
        ("--blocks 4", "--block"),
        ("--arg 'x", "quote is not closed"),
        ("--profile", "no launch is given"),
    ],
)
def test_what_goes_wrong_fails_the_cell(shell, options, complaint):
    assert complaint in run(shell, f"%%ptx {options}\n{STORE}", fails=True)[0].text


def test_reports_in_one_notebook_share_no_id(shell):
    first, second = (run(shell, f"%%ptx --block 4 --arg u32:4 --report\n{STORE}")[0] for _ in range(2))
    ids = [{each["id"] for each in page.elements if "id" in each} for page in (first, second)]
    assert not ids[0] & ids[1] and {each["href"][1:] for each in first.elements if "href" in each} <= ids[0]


def test_users_text_stays_text(shell):
    require("cuda")
    text = f"""__global__ void k(float* o) {{
        __shared__ float s[64];
        printf("{HOSTILE}\\033[2J"); s[2 * threadIdx.x] = 1; __syncthreads(); o[threadIdx.x] = s[0]; // {HOSTILE}
    }}"""
    for options in "f32:32 --profile", "f32:32 --report", "f32:31 --expect-fault out-of-bounds":
        page, _ = run(shell, f"%%cuda --block 32 --arg {options}\n{text}")
        assert is_only_text(page, f"{HOSTILE}\\x1b[2J") and page.having("class", "mathjax_ignore")
    assert is_only_text(run(shell, f"%%cuda\n#error {HOSTILE}", fails=True)[0], HOSTILE)
    # On Windows, NVRTC takes no `$` in a name.
    kernel = ptxemu.assemble(text if IS_WINDOWS else text.replace("k(", "k$("), name="<b>k.cu").kernel()
    result = kernel(1, 32, [np.zeros(32, np.float32)], report=True)
    with pytest.raises(ptxemu.KernelFault) as caught:
        kernel(1, 32, [np.zeros(31, np.float32)], report=True)
    fault = pickle.loads(pickle.dumps(caught.value))
    for html in *(each._repr_html_() for each in (result, result.profile, fault, fault.report)), fault.report.html:
        assert is_only_text(Page(html), "<b>k.cu")
    assert is_only_text(Page(ptxemu.Result(warnings=[HOSTILE])._repr_html_()), HOSTILE)


def test_a_whole_program_runs_with_its_arguments_and_the_notebooks_headers(shell):
    require_host_compiler()
    write("local.h", "#define BASE 40")
    text = """#include <cstdio>
    #include "local.h"
    __global__ void k(int* p) { p[threadIdx.x] = BASE + 2; }
    int main(int count, char** words) {
        int* p;
        cudaMallocManaged(&p, 4);
        k<<<1, count - 1>>>(p);
        if (!cudaDeviceSynchronize()) printf("%s %d\\n", words[1], *p);
    }"""
    assert run(shell, f"%%cuda -- answer\n{text}")[1] == "answer 42\n"
    _, printed = run(shell, f"%%cuda -- one two\n{text}", fails=True)
    assert printed.startswith("cell.cu:4:") and "ended with status 1" in printed


def test_a_fragment_is_a_table_of_its_holders():
    page = Page(ptxemu.Fragment("mma.m16n8k16.f16", "B")._repr_html_())
    assert sum(each["tag"] == "td" for each in page.elements) == 64 and "t0:b0t4:b0t8:b0" in page.text


def test_without_the_extension_a_traceback_has_the_users_python_and_the_message():
    with pytest.raises(ptxemu.KernelFault) as caught:
        ptxemu.assemble(STORE).kernel()(1, 4, [np.zeros(3, np.uint32)])
    frame, message = caught.value._render_traceback_()
    assert "np.zeros(3" in frame and message == str(caught.value)
