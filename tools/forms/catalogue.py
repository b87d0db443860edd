"""Lists the forms of instruction that have digests, from the declarations."""

import inspect
import itertools
import random
import re
from collections import Counter
from dataclasses import dataclass

from ptxemu.assembler.targets import NEWEST_KNOWN_VERSION, Target
from ptxemu.base.source import Position
from ptxemu.isa.declaration import DECLARATIONS, Declaration, Since, parameter_names
from ptxemu.isa.signature import Syntax

LEFT_OUT = {
    "they only steer": "bra brx call ret exit trap brkpt",
    "they have no result": (
        "bar.sync bar.arrive bar.warp barrier.sync barrier.arrive barrier.cluster fence membar nanosleep pmevent "
        "griddepcontrol prefetch prefetchu cp.prefetch applypriority discard setmaxnreg mbarrier.inval "
        "cp.commit_group cp.wait_group cp.wait_all wgmma.fence wgmma.commit_group wgmma.wait_group "
        "tcgen05.dealloc tcgen05.relinquish_alloc_permit tcgen05.commit tcgen05.wait::ld tcgen05.wait::st "
        "tcgen05.fence::before_thread_sync tcgen05.fence::after_thread_sync"
    ),
    "their results are addresses or opaque": "cvta isspacep mapa getctarank alloca stacksave stackrestore "
    "createpolicy tensormap tcgen05.alloc",
    "which cluster they get is not fixed": "clusterlaunchcontrol",
    "some of the bytes that they write are not fixed": "cp.ignore_oob",
    "when they arrive is not fixed": "cp.mbarrier",
    "they need an image": "tex tld4 txq suld sust suq",
}
"""An opcode, with a modifier if only the forms that have it are meant."""

# These modifiers change no arithmetic, so each form draws one value for them.
_DRAWN = {"semantics", "scope", "cache", "eviction", "prefetch", "L2__cache_hint", "combine", "weak", "aligned"}
_DRAWN |= {"priority", "collector", "relaxed", "fanout"}
_DRAWN_FOR = {"ld": {"space"}, "st": {"space"}, "wgmma": {"shape"}, "wmma": {"space", "a_order", "b_order"}}
# A trial has nothing in these spaces, and no earlier product whose factor it could use again.
_UNREACHABLE = re.compile(r"const|param.*|collector::.*use")

# What the `#` operands and the selectors can be. The first choice must always be valid.
_CONSTANTS = {
    "table": range(256), "size": (16, 8, 4), "selector": range(4),
    "scale_a": (1, -1), "scale_b": (1, -1), "trans_a": (0, 1), "trans_b": (0, 1), "input_shift": (0, 3, None),
}  # fmt: skip
_SCALAR_SELECTORS = (None, None, None, "b0", "b1", "b2", "b3", "h0", "h1")
_SIMD_SELECTORS = {
    "2": {"d": (None, "h0", "h1", "h10"), "source": (None, "h01", "h32", "h20", "h13")},
    "4": {"d": (None, "b0", "b31", "b210"), "source": (None, "b0123", "b7531", "b4406")},
}
_DRAWS = 12

# A trial asks for no newer PTX than this unless its form does, so that more drivers can run it.
_USUAL_VERSION = 9.0
_BEFORE_REMOVALS = Target(6.2, "70", 70, frozenset(), Position(1, 1))


@dataclass(frozen=True)
class Form:
    """`details` holds the modifiers' values, the constants, the selectors, and which optional operands are there."""

    name: str
    declaration: Declaration
    words: tuple[str, ...]
    details: dict
    target: Target

    @property
    def opcode(self):
        return self.declaration.opcode

    @property
    def signature(self):
        return self.declaration.signature(self.details)


def every_form(chip):
    newest = Target(NEWEST_KNOWN_VERSION, f"{chip.architecture}a", chip.architecture, frozenset(), Position(1, 1))
    left_out = [name.split(".") for names in LEFT_OUT.values() for name in names.split()]
    seen, forms = Counter(), []
    for opcode in sorted(name for name in DECLARATIONS if not name.startswith("<") and [name] not in left_out):
        for declaration in DECLARATIONS[opcode]:
            for words, details, target in _variants(declaration, newest):
                if not any(name[0] == opcode and name[1] in words for name in left_out):
                    seen[name := ".".join((opcode, *words))] += 1
                    forms.append(Form(name + f"/{seen[name]}" * (seen[name] > 1), declaration, words, details, target))
    return forms


def _variants(declaration, newest):
    target = _BEFORE_REMOVALS if declaration.removed else newest
    if declaration.removed and target.allows(declaration.removed):
        return  # It was gone before the oldest PTX in which a trial can be written.
    drawn = _DRAWN | _DRAWN_FOR.get(declaration.opcode, set())
    if not target.allows(declaration.since):
        return

    def is_usable(word):
        return not _UNREACHABLE.fullmatch(word) and target.allows(declaration.newer.get(word, Since()))

    # A modifier that the target lacks must not change what is drawn.
    choices = [
        (each.name in drawn, [None] * each.optional + usable)
        for each in declaration.modifiers
        if (usable := list(filter(is_usable, each.choices))) or not each.optional or each.name == "space"
    ]
    for plain in itertools.product(*(words[:1] if is_drawn else words for is_drawn, words in choices)):
        if not (fallback := _completed(declaration, plain, target, lambda options: options[0])):
            continue
        draw = random.Random(f"{declaration.opcode}{plain}").random

        def choose(options, draw=draw):
            return options[int(draw() * len(options))]

        tries = (
            [choose(words) if is_drawn else word for word, (is_drawn, words) in zip(plain, choices, strict=True)]
            for _ in range(_DRAWS)
        )
        yield next(filter(None, (_completed(declaration, each, target, choose) for each in tries)), fallback)


def _completed(declaration, chosen, target, choose):
    """The words, details and target of a form, unless it is invalid on the target."""
    words = tuple(filter(None, chosen))
    if declaration.opcode == "cp" and "bulk" not in words and "L2::cache_hint" in words:
        return None  # With a constant policy, the driver's code for it ends in an illegal instruction.
    details = declaration.match(words).values
    for slot in declaration.signature(details):
        if slot.syntax is Syntax.CONSTANT:
            details[slot.name] = choose(_CONSTANTS.get(slot.name, [0]))
        elif slot.optional:
            details[slot.name] = choose([True, None])
    simd = _SIMD_SELECTORS.get(declaration.opcode[-1])
    for name in parameter_names(declaration.meaning):
        if name.endswith("_selector"):
            details[name] = choose(simd["d" if name[0] == "d" else "source"] if simd else _SCALAR_SELECTORS)
        elif name.endswith("_negated"):
            details[name] = choose([False, False, True])
    verdict = _verdict(declaration.check, details | {"words": words}) if declaration.check else None
    needs = [declaration.since, verdict, *map(declaration.newer.get, words)]
    if not all(isinstance(each, Since) and target.allows(each) for each in needs if each):
        return None
    version = max(min(target.version, _USUAL_VERSION), *(each.ptx for each in needs if each))
    return words, details, target._replace(version=version)


def _verdict(check, known):
    parameters = inspect.signature(check).parameters
    required = {name: None for name, each in parameters.items() if each.default is each.empty}
    return check(**required | {name: known[name] for name in parameters if name in known})
