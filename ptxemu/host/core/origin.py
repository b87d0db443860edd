"""Where something came from."""

from typing import NamedTuple

from ptxemu.host.link.caller import Caller


class CallSite(NamedTuple):
    """One call of the API, as the operations and buffers that it made remember it."""

    function: str
    """As the program's author wrote it, without `_v2` or `_ptsz`."""
    return_address: int
    thread_id: int
    caller: Caller
    """Only until the call returns: a listener can use it to take a backtrace."""

    @property
    def launches_a_graph(self) -> bool:
        return self.function.endswith("GraphLaunch")

    @property
    def spelling(self) -> str:
        """For a message."""
        return "<<<...>>>" if self.function.startswith("__cudaLaunchKernel") else self.function
