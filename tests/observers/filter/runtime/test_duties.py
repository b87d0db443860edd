"""What the filter does not know, it leaves to the exact sanitizer."""

import importlib
import pkgutil
from dataclasses import replace

from ptxemu import jit
from ptxemu.launch.kernel import executable_of
from ptxemu.model.chips import H100
from ptxemu.model.conduct import Act
from ptxemu.observers.filter.runtime import duties
from ptxemu.observers.sanitizer import runtime
from tests.kernels import kernel


def test_every_report_of_the_exact_sanitizer_is_accounted_for():
    names = [each.name for each in pkgutil.iter_modules(runtime.__path__) if "wording" in each.name]
    modules = [importlib.import_module(f"{runtime.__name__}.{name}") for name in names]
    reports = {name for each in modules for name, item in vars(each).items() if isinstance(item, jit.Callback)}
    assert reports == duties.RULED_OUT.keys()


def test_conduct_that_is_not_listed_is_unknown():
    program = executable_of(kernel("ld.global.u32 %r1, [%out];")).loaded(H100, fmad=True).program
    load = next(each.form for each in program.instructions if each.form.acts == Act.LOADS)
    assert duties.duty_of(load) is duties.Duty.ACCESS
    assert duties.duty_of(replace(load, acts=Act.LOADS | Act.DISCARDS)) is None
    assert duties.duty_of(replace(load, acts=Act.NOTHING)) is duties.Duty.UNPROVED
