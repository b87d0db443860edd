"""The pieces that a transfer moves as it lands."""

from collections.abc import Callable

from ptxemu import jit
from ptxemu.jit import NULL, Value, when
from ptxemu.machine.asynchronous import boxes, transfers
from ptxemu.model.state import Transfer
from ptxemu.model.tensor_maps import GRAIN
from ptxemu.observers.why.records import LONGEST_PIECE


def for_each_piece(transfer: Transfer, move: object, visit: Callable[[Value, Value, Value], None]) -> None:
    """`visit` emits code for a destination, a source and a size. The source is null if it is not in memory."""
    if move in (transfers.move_bytes, transfers.move_trimmed):
        with jit.for_range(size := transfer.source_size, step=LONGEST_PIECE) as at:
            visit(transfer.destination + at, transfer.source + at, jit.minimum(size - at, LONGEST_PIECE))
    elif move is transfers.move_masked:
        with transfers.for_each_masked_run(transfer.byte_mask, transfer.size) as (at, length):
            visit(transfer.destination + at, transfer.source + at, length)
    elif move is transfers.move_payload:
        visit(transfer.destination, NULL, transfer.size)
    elif move is boxes.store:
        with boxes.for_each_stored_piece(transfer.box) as (place, offset, _):
            visit(place, transfer.source + offset, boxes.stored_bytes(transfer.box, place))
    elif move is boxes.load:
        with boxes.for_each_loaded_piece(transfer.box) as (place, offset, present):
            with when(present != 0):
                visit(transfer.destination + offset, place, present)
            with when(present != GRAIN):
                visit(transfer.destination + offset + present, NULL, GRAIN - present)
