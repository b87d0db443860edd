"""Assembles the body of one function."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ptxemu.assembler import calling, variables
from ptxemu.assembler.binding import Setting
from ptxemu.assembler.directives import check_directive, check_pragma, forbids_unrolling, used_bytes
from ptxemu.assembler.draft import BodyDraft
from ptxemu.assembler.inlined_calls import InlinedCalls
from ptxemu.assembler.matching import Candidate, candidates, refuse_unsupported
from ptxemu.assembler.mends import no_candidate
from ptxemu.assembler.operands import Group, Resolved, Term, resolve, undeclared
from ptxemu.assembler.precedents import Precedents
from ptxemu.assembler.propagation import mark_constants, using_bytes
from ptxemu.assembler.qualifiers import LINKAGES
from ptxemu.assembler.symbols import (
    AlreadyReported,
    Body,
    Labelled,
    LabelSymbol,
    RegisterGroup,
    Scope,
    VariableSymbol,
    make_register,
)
from ptxemu.base import limits
from ptxemu.base.errors import AssemblyError, Error, UnsupportedError
from ptxemu.base.places import Loc
from ptxemu.base.source import Position
from ptxemu.isa.declaration import Since
from ptxemu.jit import BOOL, round_up
from ptxemu.model.program import Flow, Instruction, Placed, Register
from ptxemu.model.spaces import Space
from ptxemu.syntax import nodes

_MOST_PASSED_ALIGNMENT = 128


def assemble_body(draft: BodyDraft, block: nodes.Block) -> Body:
    return _BodyAssembler(draft).assemble(block)


class _BodyAssembler:
    def __init__(self, draft: BodyDraft) -> None:
        self.draft, self.module, self.function, self.body = draft, draft.module, draft.function, draft.body
        carry = Register("CC.CF", "pred", BOOL)
        self._precedents = Precedents(Setting(self.module.target, self.function.is_kernel, carry))
        self._local_top = self.body.local_bytes
        self._inlined_calls = InlinedCalls()
        self._end = LabelSymbol("")
        self._rolled_at: set[int] = set()
        self._used_bytes_at: dict[int, int] = {}

    def assemble(self, block: nodes.Block) -> Body:
        prototype = self.function.prototype
        formals = {}
        for variable in prototype.results + prototype.parameters:
            with self.module.reporting:
                formals[variable] = symbol = variable if variable.space else self._register(variable)
                self.draft.scope.declare(variable.name, symbol, variable.at)
                self._reserve(variable)
        calling.prologue(self.draft, formals, block.at)
        self._block(block)
        self.draft.place(self._end)
        if self.function.is_kernel:
            # Unless each warp counts a step, neither `max_steps` nor Ctrl-C can stop a huge grid. Calls can be skipped.
            counts_a_step = any(not (each.hidden or each.form.flow is Flow.CALL) for each in self.body.instructions)
            self.draft.add("exit", [], block.end, hidden=counts_a_step)
        else:
            calling.epilogue(self.draft, formals, block.end)
        operands = (operand for each in self.body.instructions for operand in each.operands)
        used = len({operand.register for operand in operands if operand.register})
        if used > limits.MAX_REGISTERS_IN_USE:
            message = f"`{self.function.name}` uses {used} registers; the limit is {limits.MAX_REGISTERS_IN_USE}"
            raise AssemblyError(message, self.function.at)
        mark_constants(self.body.instructions)
        for index in self._rolled_at:
            self.body.instructions[index].nounroll = True
        for index, mask in self._used_bytes_at.items():
            self.body.instructions[index].form = using_bytes(self.body.instructions[index].form, mask)
        return self.body

    def _block(self, block: nodes.Block) -> None:
        self._declare_labels(block)
        top, local_count = self._local_top, len(self.body.local_variables)
        for statement in block.statements:
            with self.module.reporting:
                try:
                    self._statement(statement)
                except UnsupportedError as error:
                    self.body.unsupported = self.body.unsupported or error
        # The `.param` variables of one call can share room with those of the next.
        if len(self.body.local_variables) == local_count:
            self._local_top = top

    def _declare_labels(self, block: nodes.Block) -> None:
        """A label of code can be used before it comes. One of a prototype or a list cannot."""
        for node in block.statements:
            if isinstance(node, nodes.Label):
                with self.module.reporting:
                    self._declare_label(node.name, LabelSymbol(node.name), node.at)

    def _declare_label(self, name: str, labelled: Labelled, at: Position) -> None:
        if name in self.draft.scope.labels:
            raise AssemblyError(f"the label `{name}` is defined twice", at)
        self.draft.scope.labels[name] = labelled

    def _statement(self, node: nodes.Statement) -> None:
        match node:
            case nodes.Instruction():
                self._instruction(node)
            case nodes.Label():
                if isinstance(label := self.draft.scope.labels[node.name], LabelSymbol):
                    self.draft.place(label)
                if node.name in self.draft.scope.names:
                    raise AssemblyError(f"`{node.name}` is declared twice", node.at)
            case nodes.VariableDeclaration():
                with self.module.declaring(node, self.draft.scope):
                    self._declare(node)
            case nodes.Block():
                self.draft.scope, outer = Scope(self.draft.scope), self.draft.scope
                self._block(node)
                self.draft.scope = outer
            case nodes.Directive():
                self._directive(node)
            case nodes.FunctionDeclaration(kind="callprototype"):
                self._declare_label(node.name, variables.lay_out(node, self.module.target), node.at)
                for directive in node.directives:
                    check_directive(node, directive, self.module.target)
            case nodes.FunctionDeclaration():
                self.module.declare_function(node)

    def _directive(self, node: nodes.Directive) -> None:
        target = self.module.target
        if node.label:
            self._declare_label(node.label, node, node.at)
        match node.name:
            case "loc":
                self.draft.origin = self._loc(node)
            case "loc_intermediate":
                target.require(Since(ptx=9.4), "`.loc_intermediate`", node.at)
            case "branchtargets":
                target.require(Since(30, 6.0), "`.branchtargets`", node.at)
                self._target_list(node)
            case "calltargets":
                calling.listed_functions(self.draft, node)
            case "pragma":
                check_pragma(node, target, in_body=True)
                if forbids_unrolling(node):
                    self._rolled_at.add(len(self.body.instructions))
                if mask := used_bytes(node):
                    self._used_bytes_at[len(self.body.instructions)] = mask

    def _loc(self, node: nodes.Directive) -> Loc:
        numbers = tuple(each for each in node.arguments if isinstance(each, int))
        place, call = numbers[:3], numbers[3:]
        self.module.places.add(place)
        if call:
            self.module.target.require(Since(ptx=7.2), "`inlined_at`", node.at)
            if call not in self.module.places:
                raise AssemblyError("`inlined_at` must name the place of an earlier `.loc`", node.at)
        return self._inlined_calls.follow(place, call, str(node.arguments[-1]) if call else None)

    def _instruction(self, node: nodes.Instruction) -> None:
        found = candidates(node.opcode, node.modifiers)
        refuse_unsupported(node, self.module.target, has_candidates=bool(found))
        if not found:
            raise no_candidate(node.opcode, node.modifiers, self.module.target, node.at, partial(self._takes, node))
        flow = found[0].declaration.flow
        if flow is Flow.CALL:
            calling.call(self.draft, node)
            return
        guard, inverted = self.draft.guard(node)
        if flow is Flow.BRANCH and node.operands:
            operands = [
                *(resolve(each, self.draft.scope) for each in node.operands[:-1]),
                self._target(node.operands[-1]),
            ]
        else:
            operands = [resolve(each, self.draft.scope) for each in node.operands]
        form, bound = self._precedents.bind(found, operands, node.at)
        if guard and node.opcode in ("ld", "st"):
            calling.refuse_guarded_passing(operands)
        if self.module.target.implies_ftz(node.opcode, node.modifiers):
            flushing = candidates(node.opcode, ("ftz", *node.modifiers))
            form, bound = self._precedents.bind(flushing + found, operands, node.at)
        if node.opcode == "ret" and not self.function.is_kernel:
            branch = self.draft.add("bra", [Term(node.at, symbol=self._end)], node.at, hidden=False)
            branch.guard, branch.guard_inverted = guard, inverted
        else:
            self.body.instructions.append(Instruction(form, bound, node.at, guard, inverted, self.draft.origin))
            self._inlined_calls.settle(self.body.instructions[-1])

    def _takes(self, node: nodes.Instruction, found: Sequence[Candidate]) -> bool:
        """Whether its operands would do for other modifiers. Trying reports nothing."""
        scope, reported = self.draft.scope, set(self.draft.scope.reported)
        try:
            self._precedents.bind(tuple(found), [resolve(each, scope) for each in node.operands], node.at)
        except (Error, AlreadyReported):
            scope.reported &= reported
            return False
        return True

    def _target(self, node: nodes.Operand) -> Resolved:
        if not isinstance(node, nodes.Name):
            raise AssemblyError("expected a label", node.at)
        target = self.draft.scope.find_label(node.text)
        if isinstance(target, LabelSymbol):
            return Term(node.at, symbol=target)
        if isinstance(target, nodes.Directive) and target.name == "branchtargets":
            return Group(node.at, "{}", tuple(Term(node.at, symbol=label) for label in self._target_list(target)))
        if target is None and self.draft.scope.find(node.text) is None:
            raise undeclared(node, self.draft.scope)
        raise AssemblyError(f"`{node.text}` is not a label", node.at)

    def _target_list(self, directive: nodes.Directive) -> list[LabelSymbol]:
        labels = []
        for name in map(str, directive.arguments):
            if not isinstance(label := self.draft.scope.find_label(name), LabelSymbol):
                raise undeclared(nodes.Name(directive.at, name), self.draft.scope)
            labels.append(label)
        return labels

    def _declare(self, node: nodes.VariableDeclaration) -> None:
        variable = variables.describe(node, self.module.target)
        if isinstance(label := self.draft.scope.labels.get(node.name), LabelSymbol) and label.index >= 0:
            raise AssemblyError(f"`{node.name}` is declared twice", node.at)
        if linkage := LINKAGES.intersection(node.qualifiers):
            raise AssemblyError(f"`.{linkage.pop()}` does not belong inside a function", node.at)
        if variable.space is None and node.range_size is not None:
            self.draft.scope.declare_registers(variable, node.range_size)
        elif variable.space is None:
            self.draft.scope.declare(node.name, self._register(variable), node.at)
        elif variable.space in (Space.LOCAL, Space.PARAM):
            for each in self.module.expand_range(node, variable):
                each.address = round_up(self._local_top, each.alignment)
                each.on_stack = each.space is Space.PARAM
                self.draft.scope.declare(each.name, each, each.at)
                self._reserve(each)
        else:
            count = len(self.module.variables)
            self.module.declare_variable(node, self.draft.scope)
            if variable.space is Space.SHARED:
                self.body.shared_variables += self.module.variables[count:]

    def _register(self, variable: VariableSymbol) -> Register | RegisterGroup:
        return make_register(variable.name, variable.type, variable.vector)

    def _reserve(self, variable: VariableSymbol) -> None:
        if variable.space is Space.PARAM and not variable.on_stack:
            return
        if variable.space is Space.PARAM and variable.alignment > _MOST_PASSED_ALIGNMENT:
            raise AssemblyError(f"what a call passes is aligned to {_MOST_PASSED_ALIGNMENT} at most", variable.at)
        if variable.is_unsized:
            self.body.unsupported = UnsupportedError("a parameter array of no fixed size", variable.at)
        end = variable.address + variable.size
        if end > limits.MAX_LOCAL_BYTES:
            raise AssemblyError(f"a thread has at most {limits.MAX_LOCAL_BYTES} bytes of local memory", variable.at)
        self._local_top = max(self._local_top, end)
        self.body.local_bytes = max(self.body.local_bytes, end)
        self.body.local_alignment = max(self.body.local_alignment, variable.alignment)
        if variable.space is Space.LOCAL:
            self.body.local_variables.append(Placed(variable.name, variable.address, variable.size))
