"""The 64-bit hashes that TensorFlow's buckets and crosses are defined by."""

from __future__ import annotations

from graphkiln.runtime.host.kernels.jit import Kernel
from graphkiln.runtime.host.kernels.machine import Address, load8, load32, load64, set_word, size_of, text_of, word

_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_MURMUR = 0xC6A4A7935BD1E995
_LEGACY_SEED = 0xDECAFCAFFE


def _rotated(x: int, bits: int) -> int:
    return x >> bits | x << 64 - bits


def _mixed(x: int) -> int:
    return x ^ x >> 47


def _of_pair(u: int, v: int, factor: int) -> int:
    return _mixed((v ^ _mixed((u ^ v) * factor)) * factor) * factor


def _up_to_16(text: Address, size: int) -> int:
    factor, end = _K2 + 2 * size, text + size
    if size >= 8:
        a, b = load64(text) + _K2, load64(end - 8)
        return _of_pair(_rotated(b, 37) * factor + a, (_rotated(a, 25) + b) * factor, factor)
    if size >= 4:
        return _of_pair(size + (load32(text) << 3), load32(end - 4), factor)
    if size == 0:
        return _K2
    a, b = load8(text) + (load8(text + (size >> 1)) << 8), size + (load8(end - 1) << 2)
    return _mixed(a * _K2 ^ b * _K0) * _K2


def _up_to_64(text: Address, size: int) -> int:
    factor, end = _K2 + 2 * size, text + size
    a, b = load64(text) * (_K1 if size <= 32 else _K2), load64(text + 8)
    c, d = load64(end - 8) * factor, load64(end - 16) * _K2
    y = _rotated(a + b, 43) + _rotated(c, 30) + d
    z = _of_pair(y, a + _rotated(b + _K2, 18) + c, factor)
    if size <= 32:
        return z
    e, f = load64(text + 16) * factor, load64(text + 24)
    g, h = (y + load64(end - 32)) * factor, (z + load64(end - 24)) * factor
    return _of_pair(_rotated(e + f, 43) + _rotated(g, 30) + h, e + _rotated(f + a, 18) + g, factor)


def _low_of_32(text: Address, a: int) -> int:
    return a + load64(text) + load64(text + 8) + load64(text + 16) + load64(text + 24)


def _high_of_32(text: Address, a: int, b: int) -> int:
    a += load64(text)
    return _rotated(b + a + load64(text + 24), 21) + _rotated(a + load64(text + 8) + load64(text + 16), 44) + a


def _longer(text: Address, size: int) -> int:
    """Blocks of 64 bytes. The last one ends with the text, so may overlap, and is mixed with other factors."""
    y = 81 * _K1 + 113
    x, z = 81 * _K2 + load64(text), _mixed(y * _K2 + 113) * _K2
    v0, v1, w0, w1 = 0, 0, 0, 0
    blocks, factor, weight = (size - 1) // 64, _K1, 1
    for block in range(blocks + 1):
        at = text + 64 * block
        if block == blocks:
            at, factor, weight = text + size - 64, _K1 + ((z & 255) << 1), 9
            w0 += size - 1 & 63
            v0 += w0
            w0 += v0
        x = _rotated(x + y + v0 + load64(at + 8), 37) * factor ^ w1 * weight
        y = _rotated(y + v1 + load64(at + 48), 42) * factor + v0 * weight + load64(at + 40)
        z = _rotated(z + w0, 33) * factor
        v0, v1 = _low_of_32(at, v1 * factor), _high_of_32(at, v1 * factor, x + w0)
        w0, w1 = _low_of_32(at + 32, z + w1), _high_of_32(at + 32, z + w1, y + load64(at + 16))
        x, z = z, x
    return _of_pair(_of_pair(v0, w0, factor) + _mixed(y) * _K0 + z, _of_pair(v1, w1, factor) + x, factor)


def farmhash(text: Address, size: int) -> int:
    """FarmHash's Fingerprint64, which is frozen for all platforms and versions."""
    if size <= 16:
        return _up_to_16(text, size)
    return _up_to_64(text, size) if size <= 64 else _longer(text, size)


def _murmur(text: Address, size: int) -> int:
    """MurmurHash64A."""
    state, whole = _LEGACY_SEED ^ size * _MURMUR, size // 8
    for position in range(whole):
        state = (state ^ _mixed(word(text, position) * _MURMUR) * _MURMUR) * _MURMUR
    for position in range(size % 8):
        state ^= load8(text + 8 * whole + position) << 8 * position
    return _mixed(_mixed(state * _MURMUR if size % 8 else state) * _MURMUR)


@Kernel
def hash_strings(strings: Address, count: int, is_legacy: int, buckets: int, hashes: Address) -> None:
    """With no buckets, the whole hashes."""
    for position in range(count):
        text, size = text_of(word(strings, position)), size_of(word(strings, position))
        hashed = _murmur(text, size) if is_legacy else farmhash(text, size)
        set_word(hashes, position, hashed % buckets if buckets else hashed)


@Kernel
def chain_hashes(firsts: Address, seconds: Address, count: int) -> None:
    """Replace each of `firsts` by TensorFlow's FingerprintCat64 of the pair."""
    for position in range(count):
        state = word(firsts, position) ^ _MURMUR ^ _mixed(word(seconds, position) * _MURMUR) * _MURMUR
        set_word(firsts, position, _mixed(_mixed(state * _MURMUR) * _MURMUR))
