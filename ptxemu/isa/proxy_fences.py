"""Fences between proxies, the separate ways to memory that threads, TMA and `wgmma` take, and other narrow fences.

Here every proxy sees the same memory at once, so they do nothing. Leaving one out is for the sanitizer to notice.
"""

from ptxemu.isa.declaration import instruction
from ptxemu.isa.load_store import SCOPES
from ptxemu.model import tensor_maps


def check_map_size(size: int) -> str | None:
    return None if size == tensor_maps.SIZE else f"a tensor map is {tensor_maps.SIZE} bytes, not {size}"


@instruction("membar.proxy.alias", sm=60, ptx=7.5)
@instruction("fence.proxy.alias", sm=70, ptx=7.5)
@instruction("fence.proxy.async{.space}", space="global shared::cta shared::cluster", sm=90, ptx=8.0)
@instruction("fence.proxy.async::generic.acquire.sync_restrict::shared::cluster.cluster", sm=90, ptx=8.6)
@instruction("fence.proxy.async::generic.release.sync_restrict::shared::cta.cluster", sm=90, ptx=8.6)
@instruction("fence.proxy.tensormap::generic.release.scope", scope=SCOPES, sm=90, ptx=8.3)
@instruction(
    "fence.proxy.tensormap::generic.acquire.scope", "[map], #size", scope=SCOPES, check=check_map_size, sm=90, ptx=8.3
)
def proxy_fence() -> None:
    pass


@instruction("fence.mbarrier_init.release.cluster", sm=90, ptx=8.0)
@instruction("fence.acquire.sync_restrict::shared::cluster.cluster", sm=90, ptx=8.6)
@instruction("fence.release.sync_restrict::shared::cta.cluster", sm=90, ptx=8.6)
def restricted_fence() -> None:
    pass
