"""The signal handler that the sanitizer gives a program."""

from ptxemu.host.arguments import Address, Int
from ptxemu.host.core.call import Call
from ptxemu.host.declaration import api


@api("ptxemuHandleSignal")
def handle_signal(call: Call, number: Int, information: Address, context: Address) -> None:
    from ptxemu.host.tools.sanitizer.guards import PageGuards

    call.process.part(PageGuards).handle(call.caller, call.thread.id, number, information, context)
