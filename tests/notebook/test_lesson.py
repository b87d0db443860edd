"""The lesson runs in a real kernel of Jupyter's, and shows what its text says."""

import os
import sys
from pathlib import Path

import pytest

import ptxemu
from tests import systems
from tests.commands import PROGRAMS
from tests.extras import require
from tests.pages import Page

require("cuda")
systems.require(systems.needs_jupyter)
nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
pytest.importorskip("ipykernel")


def test_the_lesson(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(Path(ptxemu.__file__).parents[1]))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    notebook = nbformat.read(PROGRAMS / "lesson.ipynb", 4)
    slip = nbformat.v4.new_code_cell(
        "grouped.kernel()(1, 64, [x[:8].copy(), 1])", metadata={"tags": ["raises-exception"]}
    )
    notebook.cells.append(slip)
    nbclient.execute(notebook, timeout=300)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    text = Page("".join(output.get("data", {}).get("text/html", "") for output in outputs)).text
    claims = "Warp 0 switches paths 3 times", "32 wavefronts where 1 would do", "fault[race]", "t0:a0t1:a0"
    assert [claim for claim in claims if claim not in " ".join(text.split())] == []
    assert "shared load: 32 accesses, 32 wavefronts" in text
    shown, error = slip.outputs
    assert "fault[out-of-bounds]" in shown.data["text/html"] and error.ename == "KernelFault"
