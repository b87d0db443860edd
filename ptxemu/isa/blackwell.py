"""What PTX has for GPUs after the H100, and for several GPUs at once. These are known only to be refused by name."""

from ptxemu.isa.declaration import unsupported

unsupported("multimem", "`multimem`, which reaches the memory of several GPUs")
unsupported("clusterlaunchcontrol", "`clusterlaunchcontrol`, of sm_100")
unsupported("st.bulk", "`st.bulk`, of sm_100")
unsupported("redux.f32", "`redux` of floats", sm=100)

for _opcode in "min", "max":
    unsupported(f"{_opcode}.f32", f"`{_opcode}` of three operands", sm=100, operands=4)

for _opcode in "ld", "st":
    unsupported(f"{_opcode}.v8", f"a 256-bit `{_opcode}` of eight elements", sm=100)
    for _priority in "normal", "first", "last":
        unsupported(f"{_opcode}.L2::evict_{_priority}", f"an L2 eviction priority on `{_opcode}`", sm=100)

for _opcode in "add", "sub", "mul", "fma":
    unsupported(f"{_opcode}.f32x2", "arithmetic on `.f32x2`", sm=100)
for _opcode in "add", "sub", "fma":
    for _type in "f16", "bf16":
        unsupported(f"{_opcode}.f32.{_type}", f"arithmetic that mixes `.f32` and `.{_type}`", sm=100)

unsupported("cvt.rs", "stochastic rounding", sm=100)
for _name in "e2m1x2", "e2m3x2", "e3m2x2", "ue8m0x2", "s2f6x2", "rn.satfinite.tf32", "rz.satfinite.tf32":
    unsupported(f"cvt.{_name}", sm=100)
