import numpy as np
import pytest
from click.testing import CliRunner

from tools.tensor_cores.check import main


def record(folder, gpu, factor, d):
    """One dot product, 1 * 3 + 2 * 4 + 0, said to have given `d`."""
    (folder := folder / gpu / factor).mkdir(parents=True)
    padding = [0] * (2 if factor == "fp16" else 30)
    for name, numbers in ("a", [1, 2, *padding]), ("b", [3, 4, *padding]):
        words = np.array(numbers, np.float32).view(np.uint32)
        (folder / f"{name}_{gpu}_{factor}.txt").write_text(" ".join(f"{word:08x}" for word in words))
    for name, number in ("c", 0), ("d", d):
        (folder / f"{name}_{gpu}_fp32.txt").write_text(f"{np.float32(number).view(np.uint32):032b}\n")
    return folder


@pytest.mark.parametrize(("d", "status", "summary"), [(11, 0, "2 of 2 results"), (12, 1, "1 of 2 results")])
def test_it_counts_equal_results(tmp_path, d, status, summary):
    record(tmp_path, "H100", "E4M3", 11)
    record(tmp_path, "V100", "fp16", d)
    result = CliRunner().invoke(main, [str(tmp_path)])
    assert (result.exit_code, summary in result.output) == (status, True)


def test_it_explains_a_folder_that_it_cannot_use(tmp_path):
    assert "has no files named" in CliRunner().invoke(main, [str(tmp_path)]).output
    (record(tmp_path, "V100", "fp16", 11) / "a_V100_fp16.txt").write_text("not hex")
    assert "cannot use the vectors" in CliRunner().invoke(main, [str(tmp_path)]).output
