"""From IR text to object code.

It imports nothing of ptxemu's, since `children.py` runs it as a program: then it reads a pickled list of `Order`
fields from standard input, and writes a pickled list of objects.
"""

import functools
import pickle
import sys
from typing import Any, NamedTuple

import llvmlite.binding as llvm


class Order(NamedTuple):
    """All that decides what comes out, but for LLVM's version."""

    text: str
    optimize: bool
    triple: str
    cpu: str
    features: str


def object_code(order: Order) -> bytes:
    machine = target_machine(order.triple, order.cpu, order.features)
    with llvm.create_context() as context, llvm.parse_assembly(order.text, context) as module:
        module.verify()
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        tuning = llvm.create_pipeline_tuning_options(speed_level=1)
        tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
        # A pass manager cannot be run twice.
        builder = llvm.create_pass_builder(machine, tuning)
        if order.optimize:
            passes = builder.getModulePassManager()
        else:
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
        passes.run(module, builder)
        return bytes(machine.emit_object(module))


@functools.cache
def target_machine(triple: str, cpu: str, features: str) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The linker that serves Windows may put code and its constants more than 2 GiB apart.
    model = "jitdefault" if "windows" in triple else "small"
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=2, reloc="pic", codemodel=model)


if __name__ == "__main__":
    pickle.dump([object_code(Order(*fields)) for fields in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
