"""Every form of instruction against an H100's results. `python -m tools.forms.digests` compares all of them."""

import zlib

import pytest

from tools.forms import digests

_ONE_IN = 120

RECORDED = digests.recorded()


def _spread():
    """The same forms each time: one of each opcode, and a share of the rest."""
    one_each = {name.partition(".")[0]: name for name in RECORDED}
    return sorted({*one_each.values(), *(name for name in RECORDED if zlib.crc32(name.encode()) % _ONE_IN == 0)})


def test_digests_and_declared_forms_correspond():
    assert sorted(RECORDED.keys() - digests.forms().keys()) == []
    # Writing an instruction must not take a GPU. The full comparison, which CI runs, does insist on a digest.
    if missing := sorted(digests.forms().keys() - RECORDED.keys()):
        pytest.skip(f"{len(missing)} forms, such as {missing[0]}, await an H100: see docs/verification.md")


@pytest.mark.parametrize("name", _spread())
def test_it_computes_what_the_h100_did(name):
    assert digests.emulated(name) == RECORDED[name]
