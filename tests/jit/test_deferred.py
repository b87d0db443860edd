import numpy as np
import pytest

from ptxemu import jit
from ptxemu.jit import BOOL, F32, S32, U8, U32
from tests.jit.native import FLOATS, LANES, agrees, agrees_by_element


@pytest.mark.parametrize("type", FLOATS, ids=str)
def test_a_nan_is_replaced_wherever_its_bits_can_be_seen(type):
    word = jit.unsigned(type.bits)
    pattern = word.highest >> 1

    def replaced(a):
        return jit.replace_nan(a, pattern)

    def bits(a):
        return pattern if np.isnan(a) else int(a.view(word.dtype))

    operations = {
        "bits": (lambda a: replaced(a).unsigned, bits),
        "integer sum": (lambda a: replaced(a).signed + 1, lambda a: bits(a) + 1),
        "there and back": (lambda a: replaced(a).unsigned.view(type).unsigned, bits),
        "negated": (lambda a: (-replaced(a)).unsigned, lambda a: bits(a) ^ (pattern + 1)),
        "chained": (lambda a: replaced(replaced(a - a) * a).unsigned, lambda a: bits((a - a) * a)),
        "compared": (lambda a: replaced(a) < 1, lambda a: a < 1),
        "low bytes": (lambda a: replaced(a).view(U8)[:: type.size], bits),
    }
    agrees_by_element(operations, type)


def test_a_value_first_needed_inside_a_block_can_be_used_after_it():
    def function(a, flag):
        deferred = jit.replace_nan(a, S32.highest).unsigned
        kept = jit.Variable(jit.constant(0, U32, LANES))
        with jit.when(flag):
            kept.value = deferred
        return {"inside": kept.value, "after": deferred}

    def reference(a, flag):
        after = np.where(np.isnan(a), S32.highest, np.array(a, np.float32).view(np.uint32))
        return {"inside": after * flag[0], "after": after}

    agrees(function, reference, (F32, LANES), (BOOL, 1))
