"""Wild numbers, damaged bytes, and edits that mostly leave a kernel valid but make it do something wild."""

import random
import re

_DECLARATION = re.compile(r"\.reg\s+\.(\w+)\s+([^;]+);")
_INSTRUCTION = re.compile(r"^[ \t]*(?:@!?\S+\s+)?[a-z][\w.:]*(?:\s[^;]*)?;", re.MULTILINE)
_LABEL = re.compile(r"^\s*([$\w]+):(?!:|\s*\.)", re.MULTILINE)
_REGISTER = re.compile(r"%\w+")
_NUMBER = re.compile(r"(?<![\w.%$<])(?:0x[0-9a-fA-F]+|\d+)\b")

_SLOT = 1 << 36
_SMALL = [0, 1, 2, 3, 4, 8, 15, 16, 17, 31, 32, 33, 64, 128, 255, 256, 257, 1008, 1024, 2048, 4096, 1 << 16, 1 << 20]
_LARGE = [1 << 24, 1 << 30, 1 << 31, 1 << 32, 1 << 40, 1 << 62, 1 << 63, *(_SLOT * slot for slot in range(1, 9))]


def mutated(text: str, rng: random.Random) -> str:
    for _ in range(rng.choice([1, 1, 1, 2, 2, 3, 5])):
        text = _Mutator(text, rng).mutated()
    return text


def wild_number(rng: random.Random) -> int:
    near_an_edge = rng.choice(_LARGE) + rng.choice([-16, -1, 0, 0, 16])
    return rng.choice([1, 1, -1]) * rng.choice([*rng.choices(_SMALL, k=4), near_an_edge, rng.getrandbits(63)])


def damaged(data: bytes, rng: random.Random) -> bytes:
    """A field of a binary file is changed, or the file is cut. Headers and tables lie near its ends."""
    width, reach = rng.choice([1, 2, 4, 8]), rng.choice([32, 96, 512, len(data)])
    at = rng.choice([1, 1, -1]) * rng.randrange(reach + 1) % (len(data) + 1) // width * width
    if rng.random() < 0.1:
        return data[:at] + rng.choice([b"", data[at + width :], data])
    old = int.from_bytes(data[at : at + width], "little")
    new = rng.choice([wild_number(rng), old + rng.randint(-9, 9), old ^ (1 << rng.randrange(8 * width)), len(data)])
    return data[:at] + (new % (1 << 8 * width)).to_bytes(width, "little") + data[at + width :]


class _Mutator:
    """Each edit returns what replaces one instruction. Most reuse a few forms, since a new form must be compiled."""

    def __init__(self, text: str, rng: random.Random) -> None:
        self._text, self._rng = text, rng
        self._instructions = list(_INSTRUCTION.finditer(text))
        self._target = rng.choice(self._instructions)
        self._types = {
            re.sub(r"<.*", "", name.strip()): type
            for type, names in _DECLARATION.findall(text, 0, self._target.start())
            for name in names.split(",")
        }

    def mutated(self) -> str:
        edits = [self._disturb_register] * 5 + [self._change_number, self._swap_register, self._scribble] * 2
        edits += [self._change_field] * 4 + [self._scribble_field] * 2
        edits += [self._drop, self._repeat, self._borrow, self._skip_in_some_lanes, self._leave_in_some_lanes]
        edited = self._rng.choice(edits)(self._target[0])
        return self._text[: self._target.start()] + edited + self._text[self._target.end() :]

    def _disturb_register(self, instruction: str) -> str:
        if not (registers := self._registers(instruction, "32", "64")):
            return self._change_number(instruction)
        register = self._rng.choice(registers)
        bits = int(self._type_of(register)[1:])
        wild = wild_number(self._rng) % (1 << bits)
        changes = [f"mov.b{bits} {register}, {wild};"]
        if not self._type_of(register).startswith("f"):
            changes += [f"{operation}{bits} {register}, {register}, {wild};" for operation in ("add.u", "xor.b")]
            multiply = "mad.wide.u32" if bits == 64 else "mad.lo.u32"
            changes += [f"{multiply} {register}, %lane_, {wild % (1 << 32)}, {register};"]
        return self._in_some_lanes(self._rng.choice(changes)) + instruction

    def _change_field(self, instruction: str) -> str:
        """A descriptor with only a few bits changed is often still legal."""
        if not (registers := self._registers(instruction, "32", "64")):
            return self._change_number(instruction)
        register = self._rng.choice(registers)
        bits = int(self._type_of(register)[1:])
        return f"xor.b{bits} {register}, {register}, {self._field(bits)};{instruction}"

    def _scribble_field(self, instruction: str) -> str:
        """The same for a word of what may be a tensor map."""
        if not (registers := self._registers(instruction, "64")):
            return self._change_field(instruction)
        place = f"[{self._rng.choice(registers)} + {4 * self._rng.randrange(32)}]"
        change = f"ld.b32 %word_, {place}; xor.b32 %word_, %word_, {self._field(32)}; st.b32 {place}, %word_;"
        return f"{{ .reg .b32 %word_; {change} }}{instruction}"

    def _change_number(self, instruction: str) -> str:
        return self._replace_one(_NUMBER, instruction, lambda _: str(wild_number(self._rng)))

    def _swap_register(self, instruction: str) -> str:
        def another(register: str) -> str:
            alike = self._registers(self._text[: self._target.start()], self._type_of(register)[1:])
            return self._rng.choice([*alike[-30:], "_", str(wild_number(self._rng))])

        return self._replace_one(_REGISTER, instruction, another)

    def _scribble(self, instruction: str) -> str:
        """Overwrite what an address points to, which may be an mbarrier, a tensor map or a format."""
        if not (registers := self._registers(instruction, "32", "64")):
            return self._drop(instruction)
        register = self._rng.choice(registers)
        space = ".shared" if self._type_of(register).endswith("32") else ""
        offset = 4 * self._rng.randrange(self._rng.choice([2, 32]))
        return (
            self._in_some_lanes(f"st{space}.b32 [{register} + {offset}], {wild_number(self._rng) % (1 << 32)};")
            + instruction
        )

    def _drop(self, instruction: str) -> str:
        return ""

    def _repeat(self, instruction: str) -> str:
        """Often enough to fill any queue."""
        count, name = self._rng.choice([2, 70, 300, 1100]), f"again_{self._rng.getrandbits(32)}"
        loop = f"add.u32 %count_, %count_, 1; setp.lt.u32 %more_, %count_, {count}; @%more_ bra {name};"
        return f"{{ .reg .b32 %count_; .reg .pred %more_; mov.b32 %count_, 0; {name}: {instruction} {loop} }}"

    def _borrow(self, instruction: str) -> str:
        return self._rng.choice(self._instructions)[0] + instruction

    def _skip_in_some_lanes(self, instruction: str) -> str:
        return self._in_some_lanes(re.sub(r"^\s*@\S+", "", instruction))

    def _leave_in_some_lanes(self, instruction: str) -> str:
        ways = ["exit;", "ret;", *(f"bra {label};" for label in _LABEL.findall(self._text))]
        return self._in_some_lanes(self._rng.choice(ways)) + instruction

    def _in_some_lanes(self, instruction: str) -> str:
        mask = self._rng.choice([0, 0, 0, 1, 3, 16, 31, 32, 127])
        choose = f"mov.b32 %lane_, %tid.x; and.b32 %bits_, %lane_, {mask}; setp.lt.u32 %chosen_, %bits_, 1;"
        return f"{{ .reg .b32 %lane_, %bits_; .reg .pred %chosen_; {choose} @%chosen_ {instruction} }}"

    def _replace_one(self, pattern: re.Pattern[str], instruction: str, replacement) -> str:
        if not (matches := list(pattern.finditer(instruction))):
            return self._skip_in_some_lanes(instruction)
        match = self._rng.choice(matches)
        return instruction[: match.start()] + replacement(match[0]) + instruction[match.end() :]

    def _registers(self, text: str, *widths: str) -> list[str]:
        found = dict.fromkeys(_REGISTER.findall(text))
        return [name for name in found if self._type_of(name)[1:] in widths and not name.endswith("_")]

    def _type_of(self, register: str) -> str:
        return self._types.get(register) or self._types.get(register.rstrip("0123456789"), "")

    def _field(self, bits: int) -> int:
        first = self._rng.randrange(self._rng.choice([bits, bits, 8]))
        return (self._rng.randrange(1, 8) << first) % (1 << bits)
