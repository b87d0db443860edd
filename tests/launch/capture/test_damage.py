"""What the fuzzer of captures has found."""

import pytest

from tests.commands import command
from tests.launch.capture.test_folders import SAMPLE, edited, first

pytestmark = pytest.mark.usefixtures("scratch", "new_device")


def test_a_list_is_not_taken_for_the_name_of_a_source_file():
    edited(lambda described: described["units"][0].update({"compiled-from": []}))
    assert "is no str" in command("run cap", status=2).stderr


def test_texels_are_not_looked_up_in_what_is_known_of_other_memory():
    def mislead(described):
        first(described["images"])["address"] = int(described["arrays"]["scratch"]["address"], 16)

    edited(mislead)
    assert command("run cap", status=1).stderr == command(f"run {SAMPLE}", status=1).stderr.replace(str(SAMPLE), "cap")
