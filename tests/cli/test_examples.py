from tests.commands import command, write


def test_they_are_listed_with_a_description():
    assert "The sum of an array, by shuffles\n" in command("examples").stdout


def test_copies_run_and_edits_are_kept(scratch):
    edited = write("copy/saxpy.ptx", "my edit")
    assert "left as it is" in command("examples copy").stderr
    assert edited.read_text() == "my edit"
    command("run copy/reduction.ptx")
