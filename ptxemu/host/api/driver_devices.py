"""Starting the driver, and what only the driver asks of a device."""

import os
import re

from ptxemu.host.arguments import Address, Int, Out, Size, UInt
from ptxemu.host.core import properties
from ptxemu.host.core.call import Call
from ptxemu.host.declaration import api
from ptxemu.host.parameters import check_device
from ptxemu.host.status import ApiError, Refusal, Status, require
from ptxemu.model.boards import device_uuid

_COMPILERS = re.compile(r"lib(nvrtc|nvvm|nvJitLink|nvptxcompiler|nvfatbin)\b|(ptxas|nvlink|cicc)$")


@api("cuInit")
def initialize(call: Call, flags: UInt) -> None:
    require(flags == 0, "the flags must be 0")
    call.process.initialize()
    call.process.has_started_driver = True


@api("cuDeviceGet")
def get_device(call: Call, device: Out[Int], ordinal: Int) -> None:
    check_device(ordinal)
    device.set(ordinal)


@api("cuDeviceGetName")
def get_name(call: Call, text: Address, room: Int, device: Int) -> None:
    check_device(device)
    call.memory.write_string(text, room, properties.device_name(call.process.chip).encode())


@api("cuDeviceGetUuid cuDeviceGetUuid_v2")
def get_uuid(call: Call, uuid: Address, device: Int) -> None:
    check_device(device)
    call.memory.write(uuid, device_uuid(call.process.chip))


@api("cuDeviceTotalMem_v2")
def get_memory_bytes(call: Call, size: Out[Size], device: Int) -> None:
    check_device(device)
    size.set(call.process.memory.capacity)


@api("cuDeviceComputeCapability")
def get_capability(call: Call, major: Out[Int], minor: Out[Int], device: Int) -> None:
    check_device(device)
    major.set(call.process.chip.architecture // 10)
    minor.set(call.process.chip.architecture % 10)


@api("cuDeviceGetExecAffinitySupport")
def supports_affinity(call: Call, answer: Out[Int], kind: Int, device: Int) -> None:
    check_device(device)
    answer.set(0)


@api("cuGetExportTable")
def get_private_table(call: Call) -> None:
    """NVIDIA's own code reaches the driver's undocumented functions by this. Its compilers can do without them."""
    paths = (each.path for each in call.process.client.files() if call.site.return_address in each.addresses)
    file = os.path.basename(next(paths, call.process.name))
    if _COMPILERS.match(file):
        raise ApiError(Status.NOT_SUPPORTED, "the driver's private functions are not documented")
    hint = "build it again, under `ptxemu exec` or with `nvcc -cudart shared`"
    if ".cpython-" in file:
        hint = "this package cannot work here, but those that use the driver API do, such as `cuda.bindings.driver`"
    reason = "has NVIDIA's own runtime inside it, and so needs the driver's undocumented functions"
    raise Refusal(f"`{file}`, which {reason}", hint=hint)
