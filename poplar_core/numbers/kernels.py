"""Rounding, encoding and decoding of one number, and the compiled loops over them.

A format arrives as run-time data (`FormatFields`), so one compiled loop serves every format of a width.
numba widens integer arithmetic to 64 bits; the casts back let LLVM fill its vectors with 32-bit lanes.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numba
import numpy as np

from poplar_core.numbers.compiling import compiled, inlined, readable, writable
from poplar_core.numbers.formats import FORMATS, MOST_BLOCK_SCALE, FloatFormat
from poplar_core.numbers.processor import HAS_HALF, from_half, to_half

__all__ = ["compile_loop", "format_fields"]

f32, i32, u32, u64 = np.float32, np.int32, np.uint32, np.uint64

FormatFields = tuple[int, ...]
"""A format as numba takes it: seven integers, in the places that these name."""
SPARE_BITS, LOWEST_EXPONENT, SIGN_BIT, MAX_CODE, NAN_CODE, INFINITY_CODE, OVERFLOW_CODE = range(7)

Array = np.ndarray
Int: TypeAlias = Any  # Machine numbers, whose widths numba infers.
Float: TypeAlias = Any

MANTISSA, BIAS, INFINITY, NAN, MAGNITUDE = 23, 127, 0x7F800000, 0x7FC00000, 0x7FFFFFFF  # Of float32.
BLOCK = 2048  # Elements. A loop that may write over its input vectorises only by way of a scratch block.


def format_fields(format: FloatFormat, scale: int, nanoo: bool) -> FormatFields:
    """What the kernels need to know of a format whose values are multiplied by 2**scale."""
    infinity = format.nan_code if format.infinity_code is None else format.infinity_code
    overflow = infinity if format.overflow == "infinity" else format.nan_code
    return (
        MANTISSA - format.mantissa_bits,
        format.min_exponent + scale + BIAS,
        format.sign_bit,
        format.max_code,
        format.nan_code,
        infinity,
        overflow if nanoo else format.max_code,
    )


HALF = format_fields(FORMATS["half"], 0, True)[:-1]  # With either rule for overflow.
HALF_INFINITY = FORMATS["half"].max_code + 1


@inlined
def bits_of(value: Float) -> Int:
    return np.float32(value).view(np.int32)


@inlined
def float_of(bits: Int) -> Float:
    return np.int32(bits).view(np.float32)


@inlined
def round_magnitude(magnitude: Int, format: FormatFields, stochastic: bool, noise: Int) -> Int:
    """The code nearest a float32 magnitude, or either neighbour by chance, were the exponent unbounded."""
    spare, lowest = i32(format[SPARE_BITS]), i32(format[LOWEST_EXPONENT])
    # Below the format's lowest exponent, each halving costs the mantissa one more bit.
    exponent = min(max(i32(magnitude >> MANTISSA), i32(1)), lowest)
    wide = u32(magnitude - ((exponent - 1) << MANTISSA))
    dropped = i32(spare + lowest - exponent)
    shift = u32(min(dropped, i32(31))) & 31
    if stochastic:
        wide = u32(wide >> (u32(min(i32(dropped - shift), i32(31))) & 31))
        nudge = u32(u32(noise & MAGNITUDE) >> (shift ^ 31))
    else:
        nudge = u32(u32(MAGNITUDE >> 1 >> (shift ^ 31)) + u32(wide >> shift & 1))
    return i32(u32(wide + nudge) >> shift)


@inlined
def encode_one(bits: Int, format: FormatFields, stochastic: bool, noise: Int) -> Int:
    sign, largest, nan = i32(format[SIGN_BIT]), i32(format[MAX_CODE]), i32(format[NAN_CODE])
    magnitude = i32(bits & MAGNITUDE)
    code = round_magnitude(magnitude, format, stochastic, noise)
    code = i32(format[OVERFLOW_CODE]) if code > largest else code
    code = i32(format[INFINITY_CODE]) if magnitude == INFINITY else code
    code = nan if magnitude > INFINITY else code
    signed = i32(code | sign)
    # NaN has one code, and zero has no sign where that would spell NaN.
    return signed if (bits < 0) & (code != nan) & (signed != nan) else code


@inlined
def decode_one(code: Int, format: FormatFields) -> Float:
    spare, lowest, sign = i32(format[SPARE_BITS] & 31), i32(format[LOWEST_EXPONENT]), i32(format[SIGN_BIT])
    largest, nan, infinity = i32(format[MAX_CODE]), i32(format[NAN_CODE]), i32(format[INFINITY_CODE])
    magnitude = i32(code & (sign - 1))
    wide = np.left_shift(magnitude, spare)
    normal = i32(wide + ((lowest - 1) << MANTISSA))
    subnormal = bits_of(float_of(wide + (lowest << MANTISSA)) - float_of(lowest << MANTISSA))
    bits = normal if wide >= 1 << MANTISSA else subnormal
    bits = i32(NAN) if magnitude > largest else bits
    bits = i32(INFINITY) if (magnitude == infinity) & (infinity != nan) else bits
    bits = i32(bits | ~MAGNITUDE) if i32(code) >= sign else bits
    return float_of(i32(NAN) if i32(code) == nan else bits)


def decode(codes: Array, out: Array, format: FormatFields) -> None:
    for i in range(codes.size):
        out[i] = decode_one(codes[i], format)


def encode(values: Array, out: Array, format: FormatFields) -> None:
    for i in range(values.size):
        out[i] = encode_one(bits_of(values[i]), format, False, 0)


@inlined
def noise_at(key: Int, draw: Int) -> Int:
    """31 bits of output number `draw` of SplitMix64 (Steele, Lea and Flood), which needs no earlier one."""
    state = key + draw * u64(0x9E3779B97F4A7C15)
    state = (state ^ state >> u64(30)) * u64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> u64(27)) * u64(0x94D049BB133111EB)
    return u32(state >> u64(33))


def encode_stochastically(values: Array, out: Array, format: FormatFields, key: int, offsets: Array) -> None:
    """The values are a row for each offset. Element i of a row takes draw offset + i, so any split agrees."""
    length = values.size // max(offsets.size, 1)
    for row in range(offsets.size):
        source, target, offset = values[row * length :], out[row * length :], offsets[row]
        for i in range(length):
            target[i] = encode_one(bits_of(source[i]), format, True, noise_at(key, offset + u64(i)))


@inlined
def block_scale(block: Array, least_peak: Float, format: FormatFields) -> Int:
    """The least power of two that brings the largest finite magnitude within the format's range."""
    peak = i32(bits_of(least_peak))
    for i in range(block.size):
        magnitude = i32(bits_of(block[i]) & MAGNITUDE)
        peak = max(peak, magnitude if magnitude < INFINITY else i32(0))
    excess = peak - bits_of(decode_one(format[MAX_CODE], format))
    return max((excess + (1 << MANTISSA) - 1) >> MANTISSA, -MOST_BLOCK_SCALE)


@inlined
def round_one(value: Float, format: FormatFields, scale: Int, stochastic: bool, noise: Int) -> Float:
    down, up = float_of((BIAS - scale) << MANTISSA), float_of((BIAS + scale) << MANTISSA)
    stored = decode_one(encode_one(bits_of(value * down), format, stochastic, noise), format)
    bits = bits_of(stored * up)
    # The very largest values can round up past float32 itself. They step back to its largest.
    past = (i32(bits & MAGNITUDE) == INFINITY) & (i32(bits_of(stored) & MAGNITUDE) != INFINITY)
    return float_of(i32(bits - i32(past)))


def round_blocks(
    values: Array, out: Array, format: FormatFields, block: int, peak: float, key: int, offsets: Array
) -> None:
    """Scale, encode and decode in one pass. A block of 0 is no scale, and no offsets is round to nearest."""
    rows, length = values.shape
    step = block or max(length, 1)
    for row in range(rows):
        for start in range(0, length, step):
            source, target = values[row, start : start + step], out[row, start : start + step]
            scale = block_scale(source, peak, format) if block else 0
            if offsets.size:
                offset = offsets[row] + u64(start)
                for i in range(source.size):
                    target[i] = round_one(source[i], format, scale, True, noise_at(key, offset + u64(i)))
            else:
                for i in range(source.size):
                    target[i] = round_one(source[i], format, scale, False, 0)


def round_to_odd(values: Array, out: Array) -> None:
    """float64 to float32, marking any loss in the last bit, so that rounding again is as rounding once."""
    for i in range(values.size):
        value, nearest = abs(values[i]), abs(f32(values[i]))
        truncated = i32(bits_of(values[i]) - (nearest > value))
        out[i] = float_of(truncated | (nearest != value))


@inlined
def operate(x: Float, y: Float, op: Int) -> Float:
    """add, mul, min or max. float32 has over twice the digits of any format, so its rounding is harmless."""
    if op < 2:
        return x + y if op == 0 else x * y
    return x if (x <= y if op == 2 else x >= y) | (x != x) else y


@inlined
def combine_finite_halves(a: Array, b: Array, out: Array, op: Int) -> bool:
    """The common case by the processor's own conversions. False if a result is one for the IPU's rules."""
    if not HAS_HALF:
        return False
    peak = i32(0)
    for i in range(out.size):
        code = to_half(operate(from_half(a[i]), from_half(b[i]), op))
        out[i], peak = code, max(peak, i32(code & HALF_INFINITY))
    return peak != HALF_INFINITY


def combine(a: Array, b: Array, out: Array, format: FormatFields, op: int) -> None:
    scratch = np.empty(BLOCK, out.dtype)
    for start in range(0, out.size, BLOCK):
        left, right, target = a[start:], b[start:], out[start:]
        block = scratch[: target.size]
        if not (format[:-1] == HALF and combine_finite_halves(left, right, block, op)):
            for i in range(block.size):
                x, y = decode_one(left[i], format), decode_one(right[i], format)
                z = operate(x, y, op)
                # bfloat16 can overflow float32 itself: step back to a finite value that still overflows.
                bits = i32(bits_of(z) - (np.isinf(z) & np.isfinite(x) & np.isfinite(y)))
                block[i] = encode_one(bits, format, False, 0)
        for i in range(block.size):
            target[i] = block[i]


def compile_loop(name: str, itemsize: int) -> Callable[..., None]:
    """The loop of this name, for codes of this many bytes."""
    code, format = numba.from_dtype(np.dtype(f"u{itemsize}")), numba.types.UniTuple(numba.int64, 7)
    single, draws = numba.float32, (numba.uint64, readable(numba.uint64))
    signature = {
        "decode": (readable(code), writable(single), format),
        "encode": (readable(single), writable(code), format),
        "encode_stochastically": (readable(single), writable(code), format, *draws),
        "round_blocks": (readable(single, 2), writable(single, 2), format, numba.int64, single, *draws),
        "round_to_odd": (readable(numba.float64), writable(single)),
        "combine": (readable(code), readable(code), writable(code), format, numba.int64),
    }[name]
    return compiled(globals()[name], signature)
