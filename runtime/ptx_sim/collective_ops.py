"""Barriers, and the instructions in which the lanes of a warp exchange registers."""

from __future__ import annotations

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.runtime.ptx_sim.datatypes import PRED, U32
from graphkiln.runtime.ptx_sim.decoding import Instruction, Reader, Step, decodes, literal
from graphkiln.runtime.ptx_sim.frames import JUNK_BYTE, Fault, Frame, first_guilty

ALL_LANES = 0xFFFFFFFF


def lane_bits(threads: Array, warps: int) -> Array:
    """For each warp of the wave, a mask of its lanes among `threads`."""
    return np.bincount(threads >> 5, 1 << (threads & 31), warps).astype(np.uint32)


def _members(i: Instruction, operand: str) -> Reader:
    """Reads a member mask, and makes the instruction wait for the lanes in it."""
    mask, known = i.source(operand, U32), literal(operand, U32)
    if known is not None and known[0] == ALL_LANES:
        i.gathers = "warp"
        return mask
    i.gathers = mask

    def checked(frame: Frame) -> Array:
        if (is_absent := mask(frame) >> (frame.threads & 31) & 1 == 0).any():
            raise Fault("the thread is not in its own member mask", first_guilty(frame.threads, is_absent))
        return mask(frame)

    return checked


@decodes("bar", "barrier")
def _barrier(i: Instruction) -> Step:
    if i.take("warp"):
        i.need("sync")
        members = _members(i, *i.expect(1))
        i.needs.syncs_warps = True

        def sync_warp(frame: Frame) -> None:
            members(frame)
            frame.wave.races.synchronize(frame.threads, whole_block=False)

        return sync_warp
    i.take("cta")
    i.take("aligned")
    i.gathers = "block"
    if i.need("sync", "red") == "sync":
        i.expect(1)  # a second operand would make it a barrier for part of the block
        return lambda frame: frame.wave.races.synchronize(frame.threads, whole_block=True)
    how, (destination, _, operand) = i.need("popc", "and", "or"), i.expect(3)
    flag, write = i.source(operand, PRED), i.target(destination, i.type("u32" if how == "popc" else "pred"))

    def reduce(frame: Frame) -> None:
        frame.wave.races.synchronize(frame.threads, whole_block=True)
        blocks = frame.threads // frame.wave.block_lanes
        counts = np.bincount(blocks, frame.each(flag(frame))).astype(np.uint32)[blocks]
        write(frame, counts if how == "popc" else counts > 0 if how == "or" else counts == np.bincount(blocks)[blocks])

    return reduce


@decodes("shfl")
def _shuffle(i: Instruction) -> Step:
    i.need("sync")
    mode, type_ = i.need("up", "down", "bfly", "idx"), i.type("b32")
    destination, *operands, mask = i.expect(5)
    (value, distance, limits), members = (i.source(operand, type_) for operand in operands), _members(i, mask)
    name, _, flag_name = (part.strip() for part in destination.partition("|"))
    write, write_flag = i.target(name, type_), i.target(flag_name or "_", PRED)

    def shuffle(frame: Frame) -> None:
        lanes, step, packed = frame.threads & 31, distance(frame).astype(np.int64) & 31, limits(frame).astype(np.int64)
        fixed = packed >> 8 & 31  # the bits of a lane's number that name its segment
        first = lanes & fixed
        bound = first | packed & 31 & ~fixed
        if mode == "up":
            wanted = lanes - step
        else:
            wanted = lanes + step if mode == "down" else lanes ^ step if mode == "bfly" else first | step & ~fixed
        is_valid = wanted >= bound if mode == "up" else wanted <= bound
        sources = np.where(is_valid, wanted, lanes)
        # A lane that is not a member, or has exited, gives an undefined value.
        offered = np.full(frame.wave.size, junk := JUNK_BYTE * 0x01010101, np.uint32)
        offered[frame.threads] = value(frame)
        is_member = members(frame) >> sources & 1 == 1
        write(frame, np.where(is_member, offered[frame.threads - lanes + sources], np.uint32(junk)))
        write_flag(frame, is_valid)

    return shuffle


@decodes("vote")
def _vote(i: Instruction) -> Step:
    i.need("sync")
    mode, (destination, operand, mask) = i.need("all", "any", "uni", "ballot"), i.expect(3)
    flag, members = i.source(operand, PRED), _members(i, mask)
    write = i.target(destination, i.type("b32" if mode == "ballot" else "pred"))

    def vote(frame: Frame) -> None:
        threads, flags, warps = frame.threads, frame.each(flag(frame)), frame.wave.size // 32
        ayes, noes = (lane_bits(threads[side], warps)[threads >> 5] & members(frame) for side in (flags, ~flags))
        outcomes = {"all": noes == 0, "any": ayes != 0, "uni": (ayes == 0) | (noes == 0), "ballot": ayes}
        write(frame, outcomes[mode])

    return vote


@decodes("activemask")
def _active_mask(i: Instruction) -> Step:
    write = i.target(i.expect(1)[0], i.type("b32"))
    return lambda frame: write(frame, lane_bits(frame.threads, frame.wave.size // 32)[frame.threads >> 5])


@decodes("trap")
def _trap(i: Instruction) -> Step:
    def trap(frame: Frame) -> None:
        raise Fault("the kernel trapped", int(frame.threads[0]))

    return trap
