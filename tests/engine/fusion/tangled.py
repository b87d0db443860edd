"""Random kernels whose results show in which order their lanes ran: loops, calls, local memory, polls and waits."""

from tests.kernels import kernel

_REGISTERS = ".reg .pred %p<4>; .reg .b16 %h<2>; .reg .b32 %r<40>; .reg .b64 %d<6>;"
_FUNCTIONS = 2


class _Writer:
    """%r0 to %r3 hold values, and %r4 a digest of all that the thread has seen."""

    def __init__(self, rng, callees):
        self.rng, self.callees, self.labels, self.cold = rng, callees, 0, []

    def label(self):
        self.labels += 1
        return f"L{self.labels}"

    def value(self):
        return f"%r{self.rng.randrange(4)}"

    def test(self):
        mask, choose = self.rng.choice([1, 3, 5, 16, 32, 48]), self.rng.choice
        return f"and.b32 %r8, {self.value()}, {mask}; setp.{choose(['eq', 'ne'])}.u32 %p0, %r8, 0;"

    def block(self, depth, exits):
        return "\n".join(self.statement(depth, exits) for _ in range(self.rng.randint(1, 3)))

    def statement(self, depth, exits):
        choices = {self.arithmetic: 3, self.witness: 4, self.local: 2, self.call: 1.5 * bool(self.callees)}
        choices[lambda: f"{self.test()} @%p0 bra {self.rng.choice(exits)};"] = 1
        for nesting in (self.skip, self.choice, self.loop, self.detour)[: 4 * bool(depth)]:
            choices[lambda nesting=nesting: nesting(depth - 1, exits)] = 1.6
        return self.rng.choices(list(choices), list(choices.values()))[0]()

    def arithmetic(self):
        operation = self.rng.choice(["add.u32", "xor.b32", "mul.lo.u32", "shr.s32", "div.s32", "rem.s32", "sub.u32"])
        return f"{operation} {self.value()}, {self.value()}, {self.rng.choice([self.value(), 1, 3, 4, 31])};"

    def witness(self):
        polls = "ld.volatile.shared.u32 %r8, [ticket];" * 9
        choices = {
            "atom.shared.add.u32 %r8, [ticket], 1;": 6,
            "activemask.b32 %r8;": 3,
            polls: 3,
            f"activemask.b32 %r9; shfl.sync.bfly.b32 %r8, {self.value()}, 1, 31, %r9;": 1,
            f"vote.sync.ballot.b32 %r8, %p0, {self.rng.choice([-1, 0xFFFF, 0xFF00FF])};": 0.3,
            "barrier.sync 0;": 0.2,
            f"{self.test()} @%p0 exit;": 0.2,
        }
        return self.rng.choices(list(choices), list(choices.values()))[0] + " mad.lo.u32 %r4, %r4, 33, %r8;"

    def local(self):
        type, size, data = self.rng.choice(
            [("u8", 1, "%r8"), ("u16", 2, "%r8"), ("u32", 4, "%r8"), ("u64", 8, "%d2"), ("v2.u32", 8, "{%r8, %r9}"),
             ("v2.u8", 2, "{%h0, %h1}"), ("v4.u16", 8, "{%h0, %h1, %h1, %h0}")]
        )  # fmt: skip
        limit = 4095 if self.rng.random() < 0.02 else 32 - size
        index = self.rng.choice([self.value(), self.rng.randrange(32), self.rng.randrange(32)])
        space, base = self.rng.choice([("local.", "mov.u64 %d1, own;"), ("", "cvta.local.u64 %d1, own;")])
        address = f"and.b32 %r7, {index}, {limit}; {base} mad.wide.u32 %d1, %r7, 1, %d1;"
        if isinstance(index, int) and space:
            address, place = "", f"[own+{index & limit}]"
        else:
            place = "[%d1]"
        fill = f"mov.b32 %r8, {self.value()}; mov.b32 %r9, %r4; mov.b32 {{%h0, %h1}}, %r4; mov.b64 %d2, {{%r8, %r4}};"
        if self.rng.random() < 0.5:
            return f"{fill} {address} {self.rng.choice(['', '', '@%p0'])} st.{space}{type} {place}, {data};"
        data = data.replace("%h1, %h0}", "_, _}")
        seen = "mov.b64 {%r6, %r7}, %d2; mov.b32 %r5, {%h0, %h1};"
        seen += "".join(f" mad.lo.u32 %r4, %r4, 33, %r{n};" for n in range(5, 10))
        return f"{fill} {address} ld.{space}{type} {data}, {place}; {seen}"

    def call(self):
        return f"""{{ .param .b32 a; .param .align 2 .b8 b[6]; .param .b32 r;
            st.param.b32 [a], {self.value()}; st.param.b16 [b+2], {self.value()};
            call (r), {self.rng.choice(self.callees)}, (a, b); ld.param.b32 %r8, [r]; }} xor.b32 %r4, %r4, %r8;"""

    def skip(self, depth, exits):
        end = self.label()
        return f"{self.test()} @%p0 bra {end};\n{self.block(depth, [*exits, end])}\n{end}:"

    def choice(self, depth, exits):
        first, second, end = self.label(), self.label(), self.label()
        test = self.rng.choice([f"@%p0 bra {second};", f"@%p0 bra {first}; bra.uni {second};"])
        arms = [self.block(depth, [*exits, end]) for _ in range(2)]
        return f"{self.test()} {test}\n{first}: {arms[0]}\nbra {end};\n{second}: {arms[1]}\n{end}:"

    def detour(self, depth, exits):
        """Its code lies after the function's end."""
        there, back = self.label(), self.label()
        self.cold.append(f"{there}: {self.block(depth, [*exits, back])}\nbra {back};")
        return f"{self.test()} @%p0 bra {there};\n{back}:"

    def loop(self, depth, exits):
        head, latch, end, count = self.label(), self.label(), self.label(), f"%r{20 + depth}"
        start = f"and.b32 {count}, {self.value()}, {self.rng.choice([1, 3, 7])};"
        if depth == 0 and self.rng.random() < 0.2:
            start += f" add.u32 {count}, {count}, 1020;"  # A turn ends after 1,024 rounds.
        body, test = (
            self.block(depth, [*exits, latch, end]),
            f"sub.s32 {count}, {count}, 1; setp.lt.s32 %p1, {count}, 0;",
        )
        if self.rng.random() < 0.5:
            return f"{start}\n{head}: {body}\n{latch}: {test} @!%p1 bra {head};\n{end}:"
        return f"{start}\n{head}: {latch}: {test} @%p1 bra {end};\n{body}\nbra {head};\n{end}:"

    def body(self, depth, start, ending):
        code = "\n".join(self.block(depth, ["done"]) for _ in range(2 if self.callees else 1))
        cold = "\n".join(self.cold)
        start += " setp.eq.u32 %p0, %r0, 1; mov.b32 %r8, 0;"
        kept = self.rng.sample([0, 1, 2, 3, 8, 9], self.rng.randint(3, 6))  # The others may be dead by then.
        digest = "selp.u32 %r9, 1, 0, %p0;" + "".join(f" mad.lo.u32 %r4, %r4, 33, %r{n};" for n in kept)
        return f".local .align 8 .b8 own[32]; {start}\n{code}\ndone: {digest} {ending}\n{cold}"


def tangled_kernel(rng):
    """It takes an array with a word for each thread of one block."""
    before, names = ".shared .u32 ticket;", []
    for index in range(_FUNCTIONS):
        start = "ld.param.b32 %r0, [x]; ld.param.u16 %r1, [y+2]; ld.param.u16 %r4, [y];"
        start += "mov.b32 %r2, %laneid; mov.b32 %r3, 6;" + rng.choice(["", "", "", "barrier.sync 0;", "bar.sync 0;"])
        body = _Writer(rng, names[:]).body(1, start, "xor.b32 %r4, %r4, %r0; st.param.b32 [z], %r4; ret;")
        before += f".func (.param .b32 z) f{index}(.param .b32 x, .param .align 2 .b8 y[6]) {{ {_REGISTERS} {body} }}\n"
        names.append(f"f{index}")
    start = "mov.b32 %r0, %t; mul.lo.u32 %r1, %t, 0x9E3779B9; shr.u32 %r1, %r1, 20;"
    start += "mov.b32 %r2, %warpid; sub.u32 %r3, %t, 9;"
    start += "mov.b32 %r4, 0; mad.wide.u32 %d5, %t, 4, %out; st.shared.u32 [ticket], 0; bar.sync 0;"
    keep = rng.choice(
        ["st.global.u32 [%d5], %r4; ret;", "st.global.u32 [%d5], %r4; @%p0 bra end; st.u32 [%d5], %r1; end: ret;"]
    )
    return kernel(_Writer(rng, names).body(3, start, keep), before=before)
