"""The tensors among the arguments of a call or an operator."""

import functools
from typing import Any

import torch

from ptxemu.pytorch import internals


@functools.cache
def name_of(operator: Any) -> str:
    """Without its namespace or its overload."""
    return str(operator.overloadpacket.__name__)


def tensors_in(args: Any, kwargs: dict[str, Any]) -> list[Any]:
    """Among a call's arguments, or in lists of them."""
    found = []
    for each in (*args, *kwargs.values()):
        if isinstance(each, torch.Tensor):
            found.append(each)
        elif type(each) in (list, tuple):
            found += [item for item in each if isinstance(item, torch.Tensor)]
    return found


def written_by(operator: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    given = dict(enumerate(args)) | kwargs
    return tensors_in([given.get(key) for key in internals.written_arguments(operator)], {})
