"""The attributes that a launch, a stream or a node of a graph can be given."""

import ctypes
import enum
import struct

from ptxemu.host.arguments import pointer_to
from ptxemu.host.core.call import Call
from ptxemu.host.core.launches import LaunchShape
from ptxemu.host.parameters import Dim3
from ptxemu.host.status import Refusal

ATTRIBUTE_VALUE_BYTES = 64


class LaunchAttribute(enum.IntEnum):
    """Those that ptxemu takes. All but two are hints, or permit an order that it need not choose."""

    IGNORED = 0
    ACCESS_POLICY_WINDOW = 1
    COOPERATIVE = 2
    SYNCHRONIZATION_POLICY = 3
    CLUSTER_DIMENSION = 4
    CLUSTER_SCHEDULING_POLICY = 5
    PROGRAMMATIC_STREAM_SERIALIZATION = 6
    PRIORITY = 8
    MEMORY_SYNC_DOMAIN_MAP = 9
    MEMORY_SYNC_DOMAIN = 10
    PREFERRED_CLUSTER_DIMENSION = 11
    PREFERRED_SHARED_MEMORY_CARVEOUT = 14
    NVLINK_UTIL_CENTRIC_SCHEDULING = 16


class LaunchConfig(ctypes.Structure):
    """The driver's and the runtime's differ only in the size of `shared_bytes`, which is padded."""

    _fields_ = (
        ("grid", Dim3),
        ("block", Dim3),
        ("shared_bytes", ctypes.c_size_t),
        ("stream", ctypes.c_size_t),
        ("attributes", ctypes.c_size_t),
        ("count", ctypes.c_uint),
    )


class _Attribute(ctypes.Structure):
    _fields_ = (("id", ctypes.c_int), ("padding", ctypes.c_int), ("value", ctypes.c_ubyte * ATTRIBUTE_VALUE_BYTES))


def read_launch_attributes(call: Call, config: LaunchConfig) -> tuple[LaunchShape, dict[int, bytes]]:
    attributes = {
        each.id: bytes(each.value) for each in pointer_to(_Attribute, call, config.attributes).read(config.count)
    }
    shared_bytes = config.shared_bytes & 0xFFFF_FFFF if call.is_driver else config.shared_bytes
    return shaped_by(attributes, LaunchShape(config.grid.shape, config.block.shape, shared_bytes)), attributes


def shaped_by(attributes: dict[int, bytes], geometry: LaunchShape) -> LaunchShape:
    if unknown := attributes.keys() - set(LaunchAttribute):
        raise Refusal(f"launch attribute {min(unknown)}")
    cluster = struct.unpack_from("<3I", attributes.get(LaunchAttribute.CLUSTER_DIMENSION, bytes(12)))
    cooperative = any(attributes.get(LaunchAttribute.COOPERATIVE, b"")[:4])
    return geometry._replace(cluster=cluster if any(cluster) else None, cooperative=cooperative)
