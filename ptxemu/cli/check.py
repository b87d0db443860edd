"""`ptxemu check`"""

import sys
from typing import Any

import click

from ptxemu.assembler import linker
from ptxemu.base.demangling import variable_name
from ptxemu.base.errors import Error, UnsupportedError, located, with_others
from ptxemu.base.inlining import place_of_line
from ptxemu.base.source import Source
from ptxemu.cli import launching, terminal
from ptxemu.harness.recipes import options
from ptxemu.launch.compilation import Executable
from ptxemu.launch.kernel import executable_of
from ptxemu.launch.module import Module, compilation_of
from ptxemu.model.spaces import RESERVED_SHARED_BYTES


@click.command(params=[*options.BUILDING])
@click.argument("files", nargs=-1, required=True, type=launching.FILE, metavar="FILE...")
@click.option("--fmad", is_flag=True, help="List the lines whose bits depend on contraction into fma.")
def check(files: tuple[str, ...], fmad: bool, **flags: Any) -> None:
    """Assemble files without running them.

    Reports every error, or else lists the kernels with their parameters and shared memory.
    """
    statuses = [error.exit_status for file in files for error in _check(file, flags, fmad)]
    # A file that is missing or invalid matters more than one that is only unsupported.
    sys.exit(min(statuses, default=0))


def _check(file: str, flags: dict[str, Any], fmad: bool) -> list[Error]:
    try:
        modules = launching.load_linked(file, flags)
    except Error as error:
        terminal.tell_error(error)
        return [error]
    return [error for module in modules for error in _describe(module, fmad)]


def _describe(module: Module, fmad: bool) -> list[Error]:
    assembled, count = compilation_of(module).assembly, len(module.kernels)
    files = " + ".join(unit.source.written.name for unit in assembled.units)
    terminal.show(f"{files}: sm_{assembled.target.name}, {count} kernel{'s' * (count != 1)}")
    errors: list[Error] = [located(assembled.unsupported, assembled.source)] if assembled.unsupported else []
    errors += with_others(assembled.unresolved) if assembled.unresolved else []
    for name in module.kernels:
        executable = executable_of(module.kernel(name))
        terminal.show(f"  {name}({', '.join(map(str, executable.parameters))})")
        try:
            facts = _facts(executable) + (_contractions(executable) if fmad else [])
        except Error as error:
            errors.append(error)
            facts = [f"needs {error.feature}" if isinstance(error, UnsupportedError) else error.message]
        terminal.show("\n".join(f"    {fact}" for fact in facts))
    for report in dict.fromkeys(map(str, errors)):
        terminal.tell(report)
    return errors


def _facts(executable: Executable) -> list[str]:
    program = executable.link()
    variables = ", ".join(f"{variable_name(each.name)}: {each.size}" for each in program.shared_variables)
    shared = f"shared memory: {program.static_shared_bytes - RESERVED_SHARED_BYTES} bytes"
    directives = executable.function.directives.items()
    return [
        shared + f" ({variables})" * bool(variables),
        *(f".{name} {', '.join(map(str, arguments))}".rstrip() for name, arguments in directives),
    ]


def _contractions(executable: Executable) -> list[str]:
    units, lines = executable.assembly.units, []
    for function, found in linker.contractions(executable.assembly, executable.function).items():
        source = units[function.unit].source
        for total, _, product, _ in found:
            here, there = (_spelled(source, each.at.line) for each in (total, product))
            file = f" of {source.name}" * (len(units) > 1 and here.startswith("line "))
            joined = f"`{total.form.name}` contracts with `{product.form.name}` of {there}"
            lines.append(((function.unit, total.at), f"{here}{file}: {joined}"))
    return list(dict.fromkeys(text for _, text in sorted(lines))) or ["no line depends on contraction"]


def _spelled(source: Source, line: int) -> str:
    place = place_of_line(source, line) if source.is_generated else None
    return str(place) if place else f"line {line}"
