import re

from tests.commands import PROGRAMS, command


def test_branches_reconverge_where_their_sides_meet():
    listing = command("disasm -", input=(PROGRAMS / "divergence.ptx").read_text()).stdout
    for branch, label in ("@%is_odd bra odd", "next"), ("@%finished bra done", "done"):
        pc, join = re.search(rf"(\d+) +\d+ +{branch} +// to \d+; reconverges at (\d+)", listing).groups()
        assert re.search(rf"{label}:\n +{join} +<join> +// reconvergence point of {pc}\n", listing)


def test_called_functions_are_listed():
    assert (
        "function warp_sum"
        in command("disasm - --kernel reduce", input=(PROGRAMS / "reduction.ptx").read_text()).stdout
    )
