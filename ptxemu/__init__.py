"""A functional emulator of NVIDIA PTX.

The public API is `__all__`, with that of `testing`, `testing.strategies` and `triton`. Other submodules are private.
"""

from ptxemu.base import startup as _startup

if _startup.is_the_command():
    _startup.quit_on_interrupt()

import importlib
from typing import TYPE_CHECKING

from ptxemu.base import garbage as _garbage
from ptxemu.base.version import __version__ as __version__

with _garbage.collector_paused():
    from ptxemu.base.errors import AssemblyError, Error, KernelFault, LaunchError, UnsupportedError
    from ptxemu.base.places import SourcePlace
    from ptxemu.launch.arguments import Parameter
    from ptxemu.launch.arrays import Pointer, empty
    from ptxemu.launch.evaluation import evaluate
    from ptxemu.launch.kernel import Kernel, Result
    from ptxemu.launch.module import Module, assemble, link, load
    from ptxemu.launch.tensor_map import TensorMap
    from ptxemu.launch.textures import Surface, Texture
    from ptxemu.observers.sanitizer.options import Checks
    from ptxemu.observers.trace.request import Trace

    _garbage.assume_lasting()

if TYPE_CHECKING:
    from ptxemu import testing as testing
    from ptxemu import triton as triton
    from ptxemu.debugger.session import Debugger
    from ptxemu.debugger.stop import Stop
    from ptxemu.fragments.fragment import Fragment
    from ptxemu.observers.profile.table import BankConflict, LineProfile, Profile
    from ptxemu.observers.report.page import Report
    from ptxemu.observers.trace.files import read_trace

# These are imported when first used, which keeps `import ptxemu` quick.
_LAZY = {
    "BankConflict": "ptxemu.observers.profile.table",
    "Debugger": "ptxemu.debugger.session",
    "Fragment": "ptxemu.fragments.fragment",
    "LineProfile": "ptxemu.observers.profile.table",
    "Profile": "ptxemu.observers.profile.table",
    "Report": "ptxemu.observers.report.page",
    "Stop": "ptxemu.debugger.stop",
    "load_ipython_extension": "ptxemu.notebook.extension",
    "read_trace": "ptxemu.observers.trace.files",
}
_SUBMODULES = "testing", "triton"


__all__ = [
    "AssemblyError",
    "BankConflict",
    "Checks",
    "Debugger",
    "Error",
    "Fragment",
    "Kernel",
    "KernelFault",
    "LaunchError",
    "LineProfile",
    "Module",
    "Parameter",
    "Pointer",
    "Profile",
    "Report",
    "Result",
    "SourcePlace",
    "Stop",
    "Surface",
    "TensorMap",
    "Texture",
    "Trace",
    "UnsupportedError",
    "assemble",
    "empty",
    "evaluate",
    "link",
    "load",
    "read_trace",
]


def __getattr__(name: str) -> object:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES, "__version__"]
