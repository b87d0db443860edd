"""NVRTC. Every call goes on to the real one."""

from ptxemu.host.arguments import Address, Out, Size, pointer_to
from ptxemu.host.compilers.locating import RealCompilers, call_real, status_of_real
from ptxemu.host.core.call import Call
from ptxemu.host.declaration import api
from ptxemu.host.libraries.catalogue import NVRTC

_Registers = tuple[Address, Address, Address, Address, Address, Address]


@api(" ".join(name for name in NVRTC.exports if "CUBIN" not in name and name != "nvrtcGetErrorString"))
def pass_on(call: Call, arguments: _Registers) -> int:
    return call_real(call, call.site.function, *arguments)


@api("nvrtcGetErrorString")
def describe(call: Call, status: Address) -> int:
    if call.process.part(RealCompilers).path(call):
        return call_real(call, "nvrtcGetErrorString", status)
    return call.caller.constant("NVRTC is not installed")


@api("nvrtcGetCUBINSize")
def get_cubin_size(call: Call, program: Address, size: Out[Size]) -> int:
    """It is 0 if the target was a virtual one."""
    status = status_of_real(call, "nvrtcGetCUBINSize", program, size.address)
    return status if status or not size.get() else status_of_real(call, "nvrtcGetPTXSize", program, size.address)


@api("nvrtcGetCUBIN")
def get_cubin(call: Call, program: Address, image: Address) -> int:
    size = pointer_to(Size, call, call.caller.scratch)
    status = get_cubin_size(call, program, size)
    return status if status or not size.get() else status_of_real(call, "nvrtcGetPTX", program, image)
