import inspect

import ptxemu
from ptxemu.launch.preparation import Options, observing_every_launch
from tests.kernels import kernel


def test_the_options_are_the_keywords_of_a_launch_in_order():
    parameters = inspect.signature(ptxemu.Kernel.__call__).parameters.values()
    keywords = [(each.name, each.default) for each in parameters if each.kind is each.KEYWORD_ONLY]
    assert keywords == list(Options()._asdict().items())


def test_every_launch_is_observed_only_meanwhile():
    empty, seen = kernel("", ""), []
    with observing_every_launch(lambda executable: seen.append(executable.name) or []):
        empty(1, 1)
    empty(1, 1)
    assert seen == [empty.name]
