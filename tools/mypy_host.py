"""A mypy plugin: a `Host[S]` has the fields that the struct `S` declares, and no others."""

from collections.abc import Callable

from mypy.plugin import AttributeContext, Plugin
from mypy.types import Instance, Type, get_proper_type

_PREFIX = "ptxemu.jit.structs.Host."


class HostFields(Plugin):
    def get_attribute_hook(self, fullname: str) -> Callable[[AttributeContext], Type] | None:
        if not fullname.startswith(_PREFIX):
            return None
        return lambda context: _field(context, fullname.removeprefix(_PREFIX))


def _field(context: AttributeContext, name: str) -> Type:
    host = get_proper_type(context.type)
    struct = get_proper_type(host.args[0]) if isinstance(host, Instance) else None
    if isinstance(struct, Instance) and name not in struct.type.names:
        context.api.fail(f'"{struct.type.name}" has no field "{name}"', context.context)
    return context.default_attr_type


def plugin(version: str) -> type[Plugin]:
    return HostFields
