"""The `ptxemu` command, with the code that it would generate for Apple silicon. It runs on any Linux for 64-bit Arm."""

import ctypes

import llvmlite.binding as llvm

from ptxemu.__main__ import start
from ptxemu.jit import compiler, target

TRIPLE, CPU = "arm64-apple-darwin23.0.0", ("apple-m1", "")
C_LIBRARY = "bzero", "memcpy", "memmove", "memset", "sched_yield"


class Exports(dict):
    """The code is freed with its tracker."""

    tracker = None


class MachOLibrary(llvm.JITLibraryBuilder):
    """Mach-O puts an underscore before each name, which only a linker on macOS would do for us."""

    def import_symbol(self, name, address):
        return super().import_symbol(f"_{name}", address)

    def export_symbol(self, name):
        return super().export_symbol(f"_{name}")

    def add_current_process(self):
        for name in C_LIBRARY:
            self.import_symbol(name, ctypes.cast(getattr(ctypes.CDLL(None), name), ctypes.c_void_p).value)
        return self

    def link(self, engine, name):
        tracker = super().link(engine, name)
        exports = Exports({compiler.SYMBOL: tracker[f"_{compiler.SYMBOL}"]})
        exports.tracker = tracker
        return exports


def retarget(triple, cpu):
    """For the rest of this process. The linker stays this machine's, since LLVM cannot make another's."""
    compiler._engine()
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target.triple, target.cpu = lambda: triple, lambda: cpu
    if "apple" in triple:
        llvm.JITLibraryBuilder = MachOLibrary


if __name__ == "__main__":
    retarget(TRIPLE, CPU)
    start()
