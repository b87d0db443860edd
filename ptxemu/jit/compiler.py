"""From IR text to an address that can be called, by way of the disk cache."""

import functools
import hashlib
from collections.abc import Mapping
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from ptxemu.base import cache
from ptxemu.base.forks import LOCK
from ptxemu.jit import target

SYMBOL = "function"

# Linked code is freed with its tracker, so trackers are kept for the life of the process.
_linked: dict[str, Any] = {}


def link(text: str, imports: Mapping[str, int], *, optimize: bool) -> tuple[str, int]:
    """Compile a module that defines `SYMBOL`. Returns a name that stands for this code, and its address."""
    recipe = _recipe(text, optimize)
    name = "f" + hashlib.sha256(recipe.encode()).hexdigest()[:24]
    with LOCK:  # LLVM's context is not thread-safe.
        if name not in _linked:
            library = llvm.JITLibraryBuilder().add_object_img(cache.cached(recipe, lambda: _compile(text, optimize)))
            for symbol, address in imports.items():
                library.import_symbol(symbol, address)
            _linked[name] = library.add_current_process().export_symbol(SYMBOL).link(_engine(), name)
        return name, _linked[name][SYMBOL]


def is_cached(text: str, *, optimize: bool) -> bool:
    return cache.lookup(_recipe(text, optimize)) is not None


def assemble_native(text: str) -> bytes:
    """The machine code of some assembly for this CPU, which may refer to nothing outside itself."""
    escaped = "".join(f"\\{byte:02x}" for byte in text.encode())
    with LOCK:
        _machine()
        llvm.initialize_native_asmparser()
        file = llvm.ObjectFileRef.from_data(_compile(f'module asm "{escaped}"', optimize=False))
        return next(bytes(section.data()) for section in file.sections() if section.name() == b".text")


def _recipe(text: str, optimize: bool) -> str:
    return f"{llvmlite.__version__} {target.triple()} {target.cpu()} {optimize}\n{text}"


def _compile(text: str, optimize: bool) -> bytes:
    machine = _machine()
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.verify()
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
        # A pass manager cannot be run twice.
        builder = llvm.create_pass_builder(machine, tuning)
        if optimize:
            passes = builder.getModulePassManager()
        else:
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
        passes.run(module, builder)
        return bytes(machine.emit_object(module))


@functools.cache
def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = target.cpu()
    host = llvm.Target.from_triple(target.triple())
    return host.create_target_machine(cpu=name, features=features, opt=2, reloc="pic", codemodel="small")


@functools.cache
def _engine() -> Any:
    return llvm.create_lljit_compiler(_machine(), use_jit_link=True)
