"""Types random commands and expressions into the debugger: `python -m tools.fuzzing.debugger`.

The DWARF of a kernel that was compiled with `-G` is damaged in some mutants. It takes nvcc or NVRTC. Any exception but
a `ptxemu.Error` is a bug.
"""

import functools
import random
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click

import ptxemu
from ptxemu.debugger.console import Console
from ptxemu.debugger.session import inspector_of
from ptxemu.harness.recipes.launch import WrittenLaunch
from ptxemu.harness.recipes.recipe import Recipe, read_recipes
from ptxemu.launch.module import source_of
from tools.fuzzing import campaign
from tools.fuzzing.assembler import mutated_tokens
from tools.fuzzing.mutations import wild_number

IN_CUDA, IN_PTX = "variables.cu", ("calls.ptx", "descriptors.ptx", "tensor_memory.ptx")

_COMMANDS = 60
_DWARF_NUMBER = re.compile(r"^\.b(?P<width>\d+) (?P<value>[^\s,]+)", re.MULTILINE)

# Each `{name}` is replaced by one of that name's alternatives. The first four lead to little more.
_RULES = """
number: {wild} ¦ {small} ¦ {small} ¦ {small} ¦ {small}u ¦ 0x{small} ¦ {small}ull ¦ 0b1 ¦ 'a' ¦ 1.5f ¦ 1e999 ¦ .5
count: {small} ¦ {small} ¦ {small} ¦ {wild}
variable: t ¦ flag ¦ f ¦ mode ¦ alias ¦ counter ¦ space::inner ¦ i ¦ TILE ¦ LIMIT ¦ LOOP ¦ threadIdx.x ¦ sum
object: node ¦ *node.next ¦ v ¦ punned ¦ wide ¦ blockDim ¦ node.none ¦ Mode::Far ¦ {pointer}
pointer: x ¦ out ¦ raw ¦ tile ¦ tile[1] ¦ dynamic ¦ table ¦ node.next ¦ node.values ¦ &{object} ¦ ({type}*){value}
    ¦ ({pointer} + {value}) ¦ (({type}(*)[{count}]){pointer})
member: id ¦ low ¦ signs ¦ bits ¦ next ¦ values ¦ none ¦ x ¦ number
type: int ¦ float ¦ unsigned char ¦ long long ¦ bool ¦ double ¦ half ¦ void ¦ Node ¦ Empty ¦ Mode ¦ __int128 ¦ float4
    ¦ __nv_bfloat16 ¦ __nv_fp8_e4m3 ¦ {type}*
operator: + ¦ - ¦ * ¦ / ¦ % ¦ << ¦ >> ¦ < ¦ == ¦ & ¦ ^ ¦ && ¦ ||
value: {number} ¦ {variable} ¦ {variable} ¦ {register} ¦ node.{member} ¦ {object} ¦ ({value} {operator} {value})
    ¦ {value} {operator} {value} ¦ -{value} ¦ ~{value} ¦ !{value} ¦ ({type}){value} ¦ ({pointer})[{value}]
    ¦ *{pointer} ¦ ({object}).{member} ¦ ({value} ? {value} : {value}) ¦ sizeof({type}) ¦ sizeof({object})
    ¦ min({value}, {value}) ¦ isnan({value}) ¦ abs({value}) ¦ __half2float({value}) ¦ (*{pointer}@{count})
place: {name} ¦ {name}[{count}] ¦ {name}[{small},{number}] ¦ {name}+{count} ¦ {register} ¦ {register}[{count}]
    ¦ shared:{count} ¦ local:{register} ¦ const:{small} ¦ param:{count} ¦ {number} ¦ tensor:[{count},{count}]
    ¦ tensor:{register}+{count} ¦ {pointer} ¦ {value}
view: x ¦ d ¦ u ¦ f ¦ f32 ¦ s8 ¦ b64 ¦ bf16x2 ¦ e4m3 ¦ e2m1x2 ¦ tf32 ¦ f64 ¦ xg
code: {line} ¦ {line} ¦ ptx:{line} ¦ variables.cu:{line} ¦ {count} ¦ scaled ¦ twice ¦ waiting
command: print {value} ¦ print {value} ¦ print {value} ¦ print {value}, {object} ¦ print/{view} {value}
    ¦ print/{view} {object} ¦ print {place} ¦ x {place} ¦ x/{count}{view} {place} ¦ why {place} ¦ why {value}
    ¦ watch {place} ¦ rwatch/{count}{view} {place} ¦ break {code} if {value} ¦ break {code} block {small} lane {count}
    ¦ delete {small} ¦ info locals ¦ info args ¦ info breakpoints ¦ matrix {operand} ¦ matrix/{view} {operand}
    ¦ list {code} ¦ list {count},{count} ¦ backtrace ¦ frame 0 ¦ up ¦ lane {count} ¦ warp {count}
    ¦ block {count},{small} ¦ {move}
operand: a ¦ b ¦ c ¦ d ¦ {register}
move: step {small} ¦ next ¦ stepi {small} ¦ finish ¦ continue ¦ reverse-step ¦ reverse-continue ¦ goto {count}
"""
_GRAMMAR = {name: re.split(r"\s+¦ ", rule) for name, rule in re.findall(r"(\w+): (.*(?:\n .*)*)", _RULES)}
_DEEPEST = 6


class Session(NamedTuple):
    """`damage` is a seed for what happens to the DWARF, or 0."""

    seed: str
    damage: int
    commands: list[str]

    def __str__(self) -> str:
        return "\n".join([f"# {self.seed}, damage {self.damage}", *self.commands])


@functools.cache
def _compiled(seed: str) -> tuple[str, Recipe]:
    source = source_of(ptxemu.load(campaign.SEED_FOLDER / seed, debug=seed == IN_CUDA))
    return source.text, read_recipes(source.written, campaign.SEED_FOLDER)[0]


def make(rng: random.Random, seeds: tuple[str, ...] = (*[IN_CUDA] * 9, *IN_PTX)) -> Session:
    text, _ = _compiled(seed := rng.choice(seeds))
    registers, names = re.findall(r"%\w+", text), [*re.findall(r"\.(?:param|shared) [^;,)]*?(\w+)[\[,;)]", text), "out"]
    lines = range(14, 36) if seed == IN_CUDA else range(20, text.count("\n"))
    own = {"register": registers, "name": names, "line": lines, "small": [0, 0, 1, 1, 2, 3, 4, 7, 8, 31]}

    def expanded(name: str, depth: int = 0) -> str:
        if name not in _GRAMMAR:
            return str(wild_number(rng) % (1 << 65) if name == "wild" else rng.choice(own[name]))
        alternatives = _GRAMMAR[name][: 4 if rng.randrange(_DEEPEST) < depth - 1 else None]
        return re.sub(r"\{(\w+)\}", lambda match: expanded(match[1], depth + 1), rng.choice(alternatives))

    def command() -> str:
        line = expanded("command")
        return line if rng.random() < 0.9 else mutated_tokens(line.encode(), rng).decode(errors="replace")

    start = [f"break {rng.choice([lines[-3], lines[-3], rng.choice(lines)])}"]
    start += [f"break {lines[-4]} if {expanded('value')}", "continue"]
    damage = rng.getrandbits(32) * (seed == IN_CUDA and rng.random() < 0.5)
    return Session(seed, damage, [*start, *(command() for _ in range(_COMMANDS))])


def _with_damaged_dwarf(text: str, rng: random.Random) -> str:
    """The letters of names are most of it, and matter least."""
    letters = {str(code) for code in range(ord("A"), ord("z") + 1)}
    numbers = [each for each in _DWARF_NUMBER.finditer(text) if each["value"] not in letters]
    for match in sorted(rng.sample(numbers, rng.choice([1, 1, 1, 2])), key=lambda each: -each.start()):
        alike = [each["value"] for each in numbers if each["width"] == match["width"]]
        new = f".b{match['width']} {rng.choice([rng.choice(alike), rng.randrange(20), rng.randrange(256)])}"
        text = f"{text[: match.start()]}{new}{text[match.end() :]}"
    return text


def _opened(session: Session) -> tuple[ptxemu.Debugger, Console]:
    text, recipe = _compiled(session.seed)
    if session.damage:
        module = ptxemu.assemble(_with_damaged_dwarf(text, random.Random(session.damage)))
    else:
        module = ptxemu.load(campaign.SEED_FOLDER / session.seed, debug=session.seed == IN_CUDA)
    launch = WrittenLaunch(module, recipe)
    debugger = ptxemu.Debugger(launch.kernel, launch.grid, launch.block, launch.given(), **launch.keywords)
    return debugger, Console(debugger, {label: name for name, label in launch.labels.items()}, lambda *_: None)


def check(session: Session) -> Iterator[str]:
    try:
        debugger, console = _opened(session)
    except ptxemu.Error:
        yield "refused at the start"
        return
    for command in session.commands:
        try:
            yield campaign.ending_of(list, console.execute(command))
            if command.startswith("print "):
                yield campaign.ending_of(debugger.evaluate, command.removeprefix("print "))
            assert debugger.stop.steps == inspector_of(debugger).replay.position, "it has moved without stopping"
        except Exception as error:
            error.add_note(f"The command was: {command}")
            raise


@click.command(help=__doc__)
@campaign.options
def main(**bounds: Any) -> None:
    campaign.run(make, check, Path("mutant.txt"), **bounds)


if __name__ == "__main__":
    main()
