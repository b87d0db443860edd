"""Compiles hot regions of a warp program to single functions, from the same definitions as the handlers.

A region does what the scheduler would, in the same order. Whatever is out of the ordinary (a wait, the end of a turn, a
guess that turns out wrong) makes it write its state back and hand that instruction to its plain handler. So fused code
takes the same turns, and gives the same bits and faults, as unfused code.

    fuser, time_sheet, gates when to fuse, and how paths get in
    planning, regularity     what a region holds, and what it may guess of its registers
    regions, walks           emitting it: the ways out, and the ways through
    registers, pitches       the values in hand, and the parameters that are taken for constants
    junctions, splits        where ways meet, and where lanes part
    instructions, context    one instruction, and what its function sees
"""
