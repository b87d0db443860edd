"""Commands that run the launch, or choose another warp."""

from collections.abc import Callable, Iterator

from ptxemu.debugger.commands.group import CommandGroup, Lines, coordinates, misuse
from ptxemu.debugger.places import integer
from ptxemu.debugger.stop import Stop


class MovingCommands(CommandGroup):
    def do_step(self, count: str = "1") -> Lines:
        """step [N]
        Run a source line of the selected warp if the kernel has -G, and else an instruction.
        Other warps run meanwhile if this one must wait, but their breakpoints are passed over.
        """
        return self._move(self.debugger.step, integer(count), show_results=not self.inspector.info.has_variables)

    def do_next(self, count: str = "1") -> Lines:
        """next [N]
        Like `step`, but do not stop in what is called.
        """
        return self._move(self.debugger.next, integer(count), show_results=not self.inspector.info.has_variables)

    def do_stepi(self, count: str = "1") -> Lines:
        """stepi [N]
        Run an instruction of the selected warp, and show what it wrote.
        """
        return self._move(self.debugger.step_instruction, integer(count), show_results=True, as_ptx=True)

    def do_nexti(self, count: str = "1") -> Lines:
        """nexti [N]
        Like `stepi`, but run a whole call as one instruction.
        """
        return self._move(self.debugger.next_instruction, integer(count), show_results=True, as_ptx=True)

    def do_finish(self) -> Lines:
        """finish
        Run until this function returns.
        """
        return self._move(self.debugger.finish)

    def do_continue(self) -> Lines:
        """continue
        Run to the next breakpoint, watch or fault, or to the end.
        """
        return self._move(self.debugger.resume)

    def do_run(self) -> Lines:
        """run
        Start the launch again, and continue.
        """
        self.inspector.replay.rewind()
        return self._move(self.debugger.resume)

    def do_reverse_step(self, count: str = "1") -> Lines:
        """reverse-step [N]
        Take back what `step` runs.
        """
        return self._move(self.debugger.reverse_step, integer(count))

    def do_reverse_next(self, count: str = "1") -> Lines:
        """reverse-next [N]
        Take back what `next` runs.
        """
        return self._move(self.debugger.reverse_next, integer(count))

    def do_reverse_stepi(self, count: str = "1") -> Lines:
        """reverse-stepi [N]
        Take back an instruction of the selected warp.
        """
        return self._move(self.debugger.reverse_step_instruction, integer(count), as_ptx=True)

    def do_reverse_continue(self) -> Lines:
        """reverse-continue
        Go back to the previous breakpoint or watch, or to the start.
        """
        return self._move(self.debugger.reverse_resume)

    def do_goto(self, step: str) -> Lines:
        """goto STEP
        Go forwards or backwards to a step, as a trace numbers them.
        """
        return self._move(self.debugger.go_to, integer(step))

    def do_warp(self, number: str) -> Lines:
        """warp N
        Select another warp of this block.
        """
        return self._move(lambda: self.debugger.select(warp=integer(number)))

    def do_block(self, block: str, *warp: str) -> Lines:
        """block X[,Y[,Z]] [warp N]
        Select a warp of another block, going to its first step if the block is not running now.
        """
        if warp and (len(warp) != 2 or warp[0] != "warp"):
            raise misuse(self.do_block)
        return self._move(lambda: self.debugger.select(block=coordinates(block), warp=integer(warp[1]) if warp else 0))

    def _move(
        self, move: Callable[..., Stop], *counts: int, show_results: bool = False, as_ptx: bool = False
    ) -> Iterator[str]:
        focus, previous = self.inspector.focus, self.debugger.stop
        runs_one = counts == (1,) and previous.lanes and not focus.path.waits
        ran = focus.calls[0] if show_results and runs_one else None
        stop = move(*counts)
        self.desk.next_line = None
        self.desk.moved(stop, self.inspector.execution)
        if ran and stop.reason in ("step", "breakpoint") and (stop.block, stop.warp) == (previous.block, previous.warp):
            yield from self.display.results(*ran, sum(1 << lane for lane in previous.lanes))
        yield from self.display.stop(stop, previous, as_ptx=as_ptx)
