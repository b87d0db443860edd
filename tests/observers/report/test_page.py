import shutil
import subprocess
from pathlib import Path

import pytest

from tests.commands import command, write
from tests.kernels import kernel_text
from tests.pages import Page
from tests.systems import IS_WINDOWS

HOSTILE = "<script>document.title='run'</script><img src=x>"
NAME, CUDA_NAME = ("&lt;k.ptx", "&lt;k.cu") if IS_WINDOWS else ("<script>k.ptx", "<b>k.cu")
BODY = f""".shared .b32 tile[1024]; // {HOSTILE} \x1b[2J
    .loc 1 1 0
    mov.u32 %r0, tile; and.b32 %r1, %t, 31; mad.lo.u32 %r0, %r1, 16, %r0;
    st.shared.u32 [%r0], %t;
    setp.gt.u32 %p0, %t, 39;
    @%p0 bra DONE;
    add.u32 %r1, %t, 1;
    DONE: st.global.u32 [%out], %t;"""


@pytest.fixture
def report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(NAME, kernel_text(BODY, before=f'.file 1 "{CUDA_NAME}"'))
    write(CUDA_NAME, HOSTILE)

    def make(flags="--arg u32:1", status=0):
        command(f"run '{NAME}' --block 64 --report r.html {flags}", status)
        return Path("r.html").read_text()

    return make


def check(page):
    assert not {"script", "img", "b", "link", "iframe"} & {each["tag"] for each in page.elements}
    assert all(each.get("href", "#").startswith("#") and "src" not in each for each in page.elements)
    assert f"// {HOSTILE} \\x1b[2J" in page.text and f"{CUDA_NAME}:1: {HOSTILE}" in page.text and NAME in page.text
    # A stride of four words puts lane i in bank 4 i mod 32, so all but the first eight lanes wait.
    cells = {
        (int(float(cell["y"]) // 10), int(float(cell["x"]) // 10))
        for cell in page.having("class", "replayed")
        if "x" in cell
    }
    assert cells == {(lane, 4 * lane % 32) for lane in range(8, 32)}
    assert [each["id"] for each in page.elements if "open" in each] == ["warp1"]
    assert "lanes 0-7: 1 step, line 7" in page.text and "Warp 0: no divergence" in page.text
    assert [each["id"] for each in page.having("class", "heat")] == [f"L{line}" for line in (1, *range(3, 9))]


def test_the_page(report):
    check(Page(report()))


def test_the_page_as_chromium_sees_it(report, tmp_path):
    if not (browser := next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)):
        pytest.skip("Chromium is not installed")
    report()
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--no-first-run"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'browser'}"]
    arguments = [browser, *flags, "--dump-dom", (tmp_path / "r.html").as_uri()]
    dom = subprocess.run(arguments, capture_output=True, text=True, timeout=120, check=True).stdout
    check(Page(dom))
    assert "<title>k: ptxemu report</title>" in dom


def test_a_chosen_warp_is_drawn_even_if_it_stays_together(report):
    assert [each["id"] for each in Page(report("--arg u32:1 --report-warp 0")).elements if "open" in each] == ["warp0"]


def test_a_fault_still_gives_a_report(report):
    assert "fault[out-of-bounds]" in Page(report("--arg null", 1)).text
