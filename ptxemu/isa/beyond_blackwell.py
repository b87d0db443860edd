"""What PTX has for GPUs after Blackwell, and for several GPUs at once. These are known only to be refused by name."""

from ptxemu.isa.declaration import unsupported

unsupported("multimem", "`multimem`, which reaches the memory of several GPUs")
unsupported("fabric", "`fabric`, which reaches the memory of other GPUs", sm=100)
for _proxies in "generic::fabric", "fabric::generic", "fabric::fabric":
    unsupported(f"fence.{_proxies}", "a fence of the fabric proxy", sm=100)

_PATTERNS = "per_element::ff", *(f"per_16bytes::8{'0' * zeros}" for zeros in (0, 1, 3, 7))
_OF_SM_107 = [
    "spcompress", "spdecompress", "applypriority.async", "cp.prefetch.L2::evict_last", "cp.im2col_no_offs::w",
    "cp.multicast::cluster::32b", "mbarrier.multicast::cluster::32b", "cp.override::global_address",
    "cp.mbarrier::report::disabled", *(f"cp.mbarrier::report::validity::{pattern}" for pattern in _PATTERNS),
    "cvt.pzo", "cvt.scaled::n1::ue8m0", "cvt.ue5m3x2",
    *(f"cvt.rz.{type}x2" for type in ("e4m3", "e5m2", "e2m3", "e3m2", "e2m1", "s2f6")),
    *(f"set.{type}" for type in ("u8x4", "s8x4", "u16x2", "s16x2")),
    *(f"{opcode}.{type}.f32x2" for opcode in ("add", "sub", "mul", "fma") for type in ("f16x2", "bf16x2")),
    "mul.f16x2.bf16x2",
]  # fmt: skip
for _name in _OF_SM_107:
    unsupported(_name, f"`{_name}`, of sm_107", sm="107f")
