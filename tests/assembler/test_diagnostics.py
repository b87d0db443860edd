"""Each file of diagnostics/ has its expected errors in comments, on the offending lines. No other line may have one."""

import re
from pathlib import Path

import pytest

import ptxemu

FOLDER = Path(__file__).with_name("diagnostics")


def _reports(path):
    try:
        module = ptxemu.load(path)
    except ptxemu.AssemblyError as first:
        yield from (("error", each) for each in (first, *first.others))
        return
    for name in module.kernels:
        try:
            module.kernel(name)(1, 1, chip="b200")
        except ptxemu.UnsupportedError as error:
            yield "unsupported", error


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ptx")), ids=lambda path: path.stem)
def test_every_error_is_on_its_line_and_there_is_no_other(path):
    comments = (re.search(r"// (error|unsupported): (.*)", line) for line in path.read_text().splitlines())
    expected = {number: match.groups() for number, match in enumerate(comments, 1) if match}
    reports = list(_reports(path))
    assert expected
    assert [(error.line, kind) for kind, error in reports] == [(line, kind) for line, (kind, _) in expected.items()]
    for _, error in reports:
        assert expected[error.line][1] in error.message
