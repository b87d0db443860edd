"""The driver's linker."""

from ptxemu.base.errors import AssemblyError
from ptxemu.host.arguments import Address, Int, Out, Size
from ptxemu.host.core import images
from ptxemu.host.core.call import Call
from ptxemu.host.core.handles import Handle
from ptxemu.host.core.linking import LinkInputs
from ptxemu.host.declaration import api
from ptxemu.host.jit_options import JitArguments, JitOptions
from ptxemu.host.status import ApiError, Refusal, Status, require

_NVVM = 5
"""The last kind of input. The others say by their contents what they are."""


class DriverLink(Handle):
    def __init__(self, inputs: LinkInputs, options: JitOptions) -> None:
        self.inputs, self.options = inputs, options
        self.outputs: list[int] = []
        """Images in the program's heap, which last as long as this."""


@api("cuLinkCreate cuLinkCreate_v2")
def create(call: Call, options: JitArguments, result: Out[DriverLink]) -> None:
    call.context.check()
    result.set(DriverLink(LinkInputs(call.process), JitOptions(call, options)))


@api("cuLinkAddData cuLinkAddData_v2")
def add_data(
    call: Call, link: DriverLink, kind: Int, data: Address, size: Size, name: str | None, options: JitArguments
) -> None:
    with link.options.logging(), JitOptions(call, options).logging():
        _add(link, kind, call.memory.read(data, size), name or "<ptx>")


@api("cuLinkAddFile cuLinkAddFile_v2")
def add_file(call: Call, link: DriverLink, kind: Int, path: str, options: JitArguments) -> None:
    with link.options.logging(), JitOptions(call, options).logging():
        _add(link, kind, images.read_file(call.process, path), path)


@api("cuLinkComplete")
def complete(call: Call, link: DriverLink, address: Out[Address], size: Out[Size] | None) -> None:
    try:
        with link.options.logging():
            image = link.inputs.link()
    except AssemblyError as error:
        raise ApiError(Status.INVALID_SOURCE, call.process.as_api_error(error).reason) from None
    link.outputs.append(call.caller.allocate(image))
    address.set(link.outputs[-1])
    if size:
        size.set(len(image))


@api("cuLinkDestroy")
def destroy(call: Call, link: DriverLink) -> None:
    call.process.handles.remove(link)
    for output in link.outputs:
        call.caller.call("free", output)


def _add(link: DriverLink, kind: int, image: bytes, name: str) -> None:
    """An input that is wrong in itself fails now, and is left out."""
    require(0 <= kind <= _NVVM, f"there is no kind of input {kind}")
    if kind == _NVVM:
        raise Refusal("LTO-IR", hint="link it with nvJitLink")
    link.inputs.add(image, name, is_checked_now=True)
