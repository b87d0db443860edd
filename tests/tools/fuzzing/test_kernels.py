import ctypes
import random

import numpy as np
import pytest

from tests.systems import needs_mprotect
from tools.fuzzing.guard_pages import Guards
from tools.fuzzing.kernels import SEEDS, try_mutant
from tools.fuzzing.mutations import mutated

pytestmark = needs_mprotect


@pytest.mark.parametrize("seed", SEEDS, ids=lambda seed: seed.stem)
def test_mutants_finish_or_fault_and_stay_inside_their_arrays(seed):
    text, rng = seed.read_text(), random.Random(1)
    assert try_mutant(text, "plain", rng) == "finished"
    endings = {try_mutant(mutated(text, rng), "seed", rng) for _ in range(20)}
    assert "finished" in endings
    assert endings - {"finished", "AssemblyError"}


@pytest.mark.parametrize("mode", ["fused", "profile"])
def test_mutants_give_the_same_results_in_other_modes(mode):
    text, rng = next(seed for seed in SEEDS if seed.stem == "system_calls").read_text(), random.Random(2)
    assert "finished" in {try_mutant(mutated(text, rng), mode, rng) for _ in range(8)}


def test_a_write_beside_an_array_is_noticed():
    guards = Guards(random.Random(0))
    array = guards.copy(np.arange(5, dtype=np.uint8))
    assert array.tolist() == [0, 1, 2, 3, 4] and guards.are_intact
    starts_its_page = array.ctypes.data % 2 == 0
    ctypes.memset(array.ctypes.data + (5 if starts_its_page else -1), 0, 1)
    assert not guards.are_intact
