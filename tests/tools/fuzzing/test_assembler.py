import random

from tools.fuzzing.assembler import SEEDS, check, mutated_tokens, without_comments


def test_mutated_text_is_assembled_or_refused():
    rng, texts = random.Random(1), list(map(without_comments, SEEDS))
    assert all(map(check, texts))
    assert {check(mutated_tokens(rng.choice(texts), rng)) for _ in range(120)} == {True, False}
