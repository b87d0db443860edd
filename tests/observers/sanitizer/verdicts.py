"""Running a few lines under the sanitizer."""

import re

import numpy as np

import ptxemu
from tests.kernels import kernel

# %s is the address of `tile`, and %own and %mine are the thread's word of it and of `out`.
_PRELUDE = """
.shared .align 1024 .b8 tile[2048]; .shared .align 8 .b64 bars[4]; .reg .b32 %s, %own, %bar, %b; .reg .b64 %mine;
mov.u32 %s, tile; mov.u32 %bar, bars; mov.u32 %b, %ctaid.x; mad.lo.u32 %own, %t, 4, %s; mad.wide.u32 %mine, %t, 4, %out;
.local .b64 kept;
""".replace("\n", " ")
_LOAD = re.compile(r"\b(?:ld|ldmatrix)\.\S+ \{?(%[rd]\d+)[^;]*;")


def launch(body, threads=64, blocks=1, *, before="", data=None, sanitize=True, keeps_loads=True, **options):
    """The body's first line is line 1, blank or not. Each loaded value is stored, so that a race on it matters."""
    if keeps_loads:
        body = _LOAD.sub(r"\g<0> st.local.u32 [kept], \1;", body)
    arguments = [np.zeros(1024, np.uint32), np.arange(1, 1025, dtype=np.uint32) if data is None else data]
    return kernel(_PRELUDE + body, "out data", before=before)(blocks, threads, arguments, sanitize=sanitize, **options)


def finding(body, *shape, **options):
    try:
        launch(body, *shape, **options)
    except ptxemu.KernelFault as fault:
        return fault
    return None


def verdict(body, *shape, **options):
    """None, or the fault's kind and its lines in order."""
    fault = finding(body, *shape, **options)
    return fault and (fault.kind, *sorted({fault.line, fault.other_line} - {None}))


def verdicts(body, bug, mend, *shape, **options):
    """With each of the two in place of the body's `?`."""
    return tuple(verdict(body.replace("?", each), *shape, **options) for each in (bug, mend))


def warnings(body, bug, mend, *shape, **options):
    """The text of all warnings, with each of the two in place of the body's `?`. There must be no fault."""
    return tuple("\n".join(launch(body.replace("?", each), *shape, **options).warnings) for each in (bug, mend))


def warns(about, body, bug, mend, *shape, **options):
    found, mended = warnings(body, bug, mend, *shape, **options)
    return about in found and not mended


def outcome(body, *shape, **options):
    """A fault's kind, or else the text of the warnings, which is empty if there are none."""
    try:
        return "\n".join(launch(body, *shape, **options).warnings)
    except ptxemu.KernelFault as fault:
        return fault.kind


def by_block(*parts):
    """Each block runs one part. `AWAIT n: load` repeats a load into %r9 until that is n."""
    choice = "".join(f"setp.eq.u32 %p9, %b, {block}; @%p9 bra B{block};" for block in range(len(parts)))
    body = choice + "\n".join(f"B{block}: {part} ret;" for block, part in enumerate(parts))
    spin = "W{at}: {load}; setp.ne.u32 %p9, %r9, {value}; @%p9 bra W{at};"
    return re.sub(r"AWAIT (\d+): ([^;]*);", lambda m: spin.format(at=m.start(), value=m[1], load=m[2]), body)
