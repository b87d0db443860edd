"""Fences between proxies, the separate ways to memory that threads, TMA and `wgmma` take, and other narrow fences.

Here every proxy sees the same memory at once, so they do nothing. Leaving one out is for the sanitizer to notice.
"""

from typing import Any

from ptxemu.isa.declaration import instruction
from ptxemu.isa.load_store import SCOPES
from ptxemu.model import tensor_maps
from ptxemu.model.conduct import Act, Fence
from ptxemu.model.memory_model import Ordering
from ptxemu.model.spaces import Address, Space

_SHARED_ASYNC: dict[str, Any] = {"acts": Act.FENCES, "fence": Fence(proxy="async", space=Space.SHARED)}


def _async_fence(space: Space) -> Fence:
    return Fence(proxy="async", space=space)


def map_release(scope: str) -> Fence:
    return Fence(Ordering("release", scope), "tensormap")


def _map_acquire(scope: str) -> Fence:
    return Fence(Ordering("acquire", scope), "tensormap")


def check_map_size(size: int) -> str | None:
    return None if size == tensor_maps.SIZE else f"a tensor map is {tensor_maps.SIZE} bytes, not {size}"


@instruction("membar.proxy.alias", sm=60, ptx=7.5, acts=Act.FENCES, fence=Fence(proxy="alias"))
@instruction("fence.proxy.alias", sm=70, ptx=7.5, acts=Act.FENCES, fence=Fence(proxy="alias"))
@instruction(
    "fence.proxy.async{.space}",
    space="global shared::cta shared::cluster", sm=90, ptx=8.0, acts=Act.FENCES | Act.TRACKS, fence=_async_fence,
)  # fmt: skip
@instruction(
    "fence.proxy.async::generic.acquire.sync_restrict::shared::cluster.cluster", sm=90, ptx=8.6, **_SHARED_ASYNC
)
@instruction("fence.proxy.async::generic.release.sync_restrict::shared::cta.cluster", sm=90, ptx=8.6, **_SHARED_ASYNC)
@instruction(
    "fence.proxy.tensormap::generic.release.scope", scope=SCOPES, sm=90, ptx=8.3, acts=Act.FENCES, fence=map_release
)
def proxy_fence() -> None:
    pass


@instruction(
    "fence.proxy.tensormap::generic.acquire.scope", "[map], #size",
    scope=SCOPES, check=check_map_size, sm=90, ptx=8.3, acts=Act.FENCES, fence=_map_acquire,
)  # fmt: skip
def acquire_map(map: Address) -> None:
    """It takes the address only so that observers can see it."""


@instruction(
    "fence.mbarrier_init.release.cluster",
    sm=90, ptx=8.0, acts=Act.FENCES, fence=Fence(Ordering("release", "cluster"), only_inits=True),
)  # fmt: skip
@instruction(
    "fence.acquire.sync_restrict::shared::cluster.cluster",
    sm=90, ptx=8.6, acts=Act.FENCES, fence=Fence(Ordering("acquire", "cluster"), space=Space.SHARED),
)  # fmt: skip
@instruction(
    "fence.release.sync_restrict::shared::cta.cluster",
    sm=90, ptx=8.6, acts=Act.FENCES, fence=Fence(Ordering("release", "cluster"), space=Space.SHARED),
)  # fmt: skip
def restricted_fence() -> None:
    pass
