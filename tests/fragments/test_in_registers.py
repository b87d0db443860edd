import numpy as np

from ptxemu.fragments import in_registers
from ptxemu.fragments.names import catalogue, instruction_named

NAMES = [f"{name}.{type}" for name, types in catalogue().items() for type in types]
NAMES += ["mma.m8n8k4.col.row.f16.f16", "wmma.m8n32k16.f16.f16", "ldmatrix.x4.trans", "movmatrix"]


def test_every_cell_names_the_bits_that_hold_its_elements():
    for instruction in map(instruction_named, NAMES):
        for name, (layout, _) in instruction.operands.items():
            for chart in in_registers.charts(instruction, name):
                height, width = chart.span
                assert (len(chart.cells) * height, len(chart.cells[0]) * width) == layout.shape
                parts = np.array([[[*cell.parts, "0-"][:3] for cell in row] for row in chart.cells])
                thread, register = (np.strings.lstrip(parts[..., at], "tabcdersf").astype(int) for at in (0, 1))
                first = (
                    register * layout.per_register
                    + np.char.partition(parts[..., 2], "-")[..., 0].astype(int) // layout.bits
                )
                rows, columns = np.indices(layout.shape)
                cell = rows // height, columns // width
                held = thread[cell], first[cell] + rows % height + columns % width
                assert (layout.rows[held] == rows).all() and (layout.columns[held] == columns).all(), chart.title
