"""Asks about a launch that has run to its end."""

import re

import ptxemu


def why(kernel, where, args, block=1, grid=1, **options):
    with ptxemu.Debugger(kernel, grid, block, args, **options) as debugger:
        debugger.resume()
        return debugger.why(where)


def inputs_in(answer):
    return re.findall(r"(\S+) = \S+, an input", answer)
