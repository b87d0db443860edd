"""The codes that calls return. The runtime and the driver number them alike, and name them differently."""

import enum
import functools
from pathlib import Path
from typing import NamedTuple


class Status(enum.IntEnum):
    SUCCESS = 0
    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    NOT_INITIALIZED = 3
    INVALID_CONFIGURATION = 9
    INVALID_PITCH = 12
    INVALID_SYMBOL = 13
    INVALID_CHANNEL_DESCRIPTOR = 20
    INVALID_DIRECTION = 21
    INVALID_FILTER_SETTING = 26
    INVALID_NORM_SETTING = 27
    INVALID_FUNCTION = 98
    INVALID_DEVICE = 101
    INVALID_IMAGE = 200
    INVALID_CONTEXT = 201
    NO_BINARY_FOR_GPU = 209
    UNSUPPORTED_LIMIT = 215
    PEER_ACCESS_UNSUPPORTED = 217
    INVALID_PTX = 218
    INVALID_SOURCE = 300
    FILE_NOT_FOUND = 301
    OPERATING_SYSTEM = 304
    INVALID_HANDLE = 400
    ILLEGAL_STATE = 401
    LOSSY_QUERY = 402
    NOT_FOUND = 500
    NOT_READY = 600
    ILLEGAL_ADDRESS = 700
    OUT_OF_RESOURCES = 701
    LAUNCH_TIMEOUT = 702
    PEER_ACCESS_NOT_ENABLED = 705
    CONTEXT_IS_DESTROYED = 709
    ASSERT = 710
    ALREADY_REGISTERED = 712
    NOT_REGISTERED = 713
    ILLEGAL_INSTRUCTION = 715
    MISALIGNED_ADDRESS = 716
    LAUNCH_FAILED = 719
    COOPERATIVE_LAUNCH_TOO_LARGE = 720
    NOT_PERMITTED = 800
    NOT_SUPPORTED = 801
    CAPTURE_UNSUPPORTED = 900
    CAPTURE_INVALIDATED = 901
    CAPTURE_MERGE = 902
    CAPTURE_UNMATCHED = 903
    CAPTURE_UNJOINED = 904
    CAPTURE_ISOLATION = 905
    CAPTURE_IMPLICIT = 906
    CAPTURED_EVENT = 907
    CAPTURE_WRONG_THREAD = 908
    GRAPH_UPDATE_FAILURE = 910
    INVALID_CLUSTER_SIZE = 912
    UNKNOWN = 999


class ApiError(Exception):
    """The call fails as it would on a GPU. `status` is a `Status`, or else a code of the called library's own."""

    def __init__(self, status: int, reason: str = "") -> None:
        super().__init__(reason)
        self.status, self.reason = status, reason


class Refusal(ApiError):
    """A GPU would do it, and ptxemu cannot. The user is told, since the program may not look at the code."""

    def __init__(self, feature: str = "", *, hint: str | None = None, status: int = Status.NOT_SUPPORTED) -> None:
        super().__init__(status, feature)
        self.hint = hint


class InvalidFree(ApiError):
    def __init__(self, address: int, reason: str) -> None:
        super().__init__(Status.INVALID_VALUE, reason)
        self.address = address


class BadRange(ApiError):
    """A copy or a fill is given bytes that are not there."""

    def __init__(self, address: int, reason: str) -> None:
        super().__init__(Status.INVALID_VALUE, reason)
        self.address = address


def require(condition: object, reason: str, status: int = Status.INVALID_VALUE) -> None:
    if not condition:
        raise ApiError(status, reason)


def check_limit(count: int, limit: int, things: str, status: int = Status.INVALID_VALUE) -> None:
    """For a limit of ptxemu's own."""
    if count > limit:
        raise Refusal(f"more than its limit of {limit} {things}", status=status)


class StatusNames(NamedTuple):
    """A name is None if that API lacks the code."""

    runtime: str | None
    driver: str | None
    description: str


@functools.cache
def status_names() -> dict[int, StatusNames]:
    table = {}
    for row in Path(__file__).with_name("statuses.txt").read_text("ascii").splitlines()[1:]:
        number, *names = row.split(maxsplit=3)
        runtime, driver = (None if name == "-" else name for name in names[:2])
        table[int(number)] = StatusNames(runtime, driver, names[2] if names[2:] else runtime or names[1])
    return table
