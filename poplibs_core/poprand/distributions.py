"""Tensors of random numbers. `reference` gives each its shape and its tiles."""

from collections.abc import Callable
from math import ceil, e, erf, floor, log, sqrt
from typing import Any

import numpy as np

from poplar_core import Graph, Sequence, Tensor, Type
from poplar_core.debug import Context
from poplar_core.values import type_limits
from poplibs_core.popops.arithmetic import special
from poplibs_core.poprand.seeds import add_draw
from poplibs_core.poputil.call import ANY, FLOATS, NUMBERS, Call

__all__ = ["bernoulli", "log_uniform", "normal", "truncated_normal", "uniform"]

Generator = np.random.Generator


def _output(call: Call, reference: Tensor, out_type: Any, types: tuple[Type, ...]) -> Tensor:
    type = call.element_type("out_type", out_type, types)
    return call.output(type, call.tensor("reference", reference).shape, [reference])


def _inwards(call: Call, argument: str, low: Any, high: Any, type: Type) -> tuple[Any, Any]:
    """The least and the greatest value of this type in [low, high]. Rounding cannot then leave the range."""
    lowest, greatest = type_limits(type)
    if not lowest <= low <= high <= greatest:
        raise call.error(argument, f"are {low} and {high}; they must be in order, and within {type}'s range")
    if type.is_integer:
        first, last = ceil(low), floor(high)
    else:
        near = np.array([low, high]).astype(type.dtype)
        inner = np.nextafter(near, np.array([greatest, lowest], type.dtype))
        first = float(near[0] if float(near[0]) >= low else inner[0])
        last = float(near[1] if float(near[1]) <= high else inner[1])
    if first > last:
        raise call.error(argument, f"are {low} and {high}, and no {type} lies between them")
    return first, last


def _bounds(call: Call, min_val: Any, max_val: Any, type: Type) -> tuple[Any, Any]:
    low, high = call.number("min_val", min_val), call.number("max_val", max_val)
    return _inwards(call, "min_val and max_val", low, high, type)


def uniform(
    graph: Graph,
    seed: Tensor | None,
    seed_modifier: int,
    reference: Tensor,
    out_type: Any,
    min_val: float,
    max_val: float,
    prog: Sequence,
    debug_context: Context = None,
) -> Tensor:
    """A new tensor of numbers from `min_val` to `max_val`. Both ends can be drawn, for integers too.

    Raises
    ------
    PoplibsError
        If the bounds are out of order or beyond `out_type`, or no value of that type lies between them.

    Examples
    --------
    >>> from poplibs_core import Sandbox, poprand
    >>> box = Sandbox()
    >>> seed, reference = box.variable([1, 2], "unsigned int"), box.variable([0] * 1000)
    >>> dice = poprand.uniform(box.graph, seed, 0, reference, "int", 1, 6, box.prog)
    >>> sorted(set(box.read(dice).tolist()))
    [1, 2, 3, 4, 5, 6]
    """
    call = Call(graph, "poprand.uniform", debug_context)
    out = _output(call, reference, out_type, NUMBERS)
    low, high = _bounds(call, min_val, max_val, out.type)

    def whole(generator: Generator, out: np.ndarray) -> None:
        out[...] = generator.integers(low, high, out.shape, out.dtype, endpoint=True)

    def real(generator: Generator, out: np.ndarray) -> None:
        generator.random(dtype=np.float32, out=out)
        out -= 0.5
        out *= (high - low) / 2  # In halves, because the width of float's whole range is no float.
        out += out
        out += (high + low) / 2
        np.clip(out, low, high, out=out)

    draw: Callable[..., None] = whole if out.type.is_integer else real
    return add_draw(call, seed, seed_modifier, draw, [], out, prog, cycles=3)


def log_uniform(
    graph: Graph,
    seed: Tensor | None,
    seed_modifier: int,
    reference: Tensor,
    out_type: Any,
    min_val: float,
    max_val: float,
    prog: Sequence,
    base: float = e,
    debug_context: Context = None,
) -> Tensor:
    """A new tensor of numbers from `min_val` to `max_val`, whose logarithms are uniformly distributed.

    Parameters
    ----------
    min_val
        At least 1.
    base
        Of the logarithm. It is checked, but every base gives the same distribution.
    """
    call = Call(graph, "poprand.log_uniform", debug_context)
    out = _output(call, reference, out_type, (*FLOATS, Type.INT, Type.UNSIGNED_INT))
    if call.number("min_val", min_val, low=1) >= call.number("max_val", max_val):
        raise call.error("max_val", f"is {max_val}; it must be greater than min_val, {min_val}")
    if call.number("base", base, low=0) in (0, 1):
        raise call.error("base", f"is {base}; it must be positive, and not 1")
    low, high = _bounds(call, min_val, max_val, out.type)
    whole = out.type.is_integer  # Integer k takes all of [k, k + 1).

    def draw(generator: Generator, out: np.ndarray) -> None:
        values = np.empty(out.shape) if whole else out
        generator.random(dtype=values.dtype, out=values)
        values *= log((high + 1 if whole else high) / low)
        np.exp(values, out=values)
        values *= low
        np.clip(values, low, high, out=out, casting="unsafe")

    return add_draw(call, seed, seed_modifier, draw, [], out, prog, cycles=10)


def bernoulli(
    graph: Graph,
    seed: Tensor | None,
    seed_modifier: int,
    reference: Tensor,
    out_type: Any,
    prob: float,
    prog: Sequence,
    debug_context: Context = None,
) -> Tensor:
    """A new tensor in which each element is 1 with probability `prob`, and otherwise 0."""
    call = Call(graph, "poprand.bernoulli", debug_context)
    out = _output(call, reference, out_type, ANY)
    prob = call.number("prob", prob, 0, 1)

    def draw(generator: Generator, out: np.ndarray) -> None:
        np.less(generator.random(out.shape, np.float32), prob, out=out)

    return add_draw(call, seed, seed_modifier, draw, [], out, prog, cycles=1)


def normal(
    graph: Graph,
    seed: Tensor | None,
    seed_modifier: int,
    reference: Tensor,
    out_type: Any,
    mean: float,
    std_dev: float,
    prog: Sequence,
    debug_context: Context = None,
) -> Tensor:
    """A new tensor of normally distributed floats, with this mean and standard deviation.

    Examples
    --------
    >>> from poplibs_core import Sandbox, poprand
    >>> box = Sandbox()
    >>> seed, reference = box.variable([1, 2], "unsigned int"), box.variable([0] * 1000)
    >>> x = box.read(poprand.normal(box.graph, seed, 0, reference, "float", 10, 2, box.prog))
    >>> round(x.mean()), round(x.std())
    (10, 2)
    """
    call = Call(graph, "poprand.normal", debug_context)
    out = _output(call, reference, out_type, FLOATS)
    mean = call.number("mean", mean)
    std_dev = call.number("std_dev", std_dev, low=0)

    def draw(generator: Generator, out: np.ndarray) -> None:
        generator.standard_normal(dtype=np.float32, out=out)
        out *= std_dev
        out += mean

    return add_draw(call, seed, seed_modifier, draw, [], out, prog, cycles=3)


def truncated_normal(
    graph: Graph,
    seed: Tensor | None,
    seed_modifier: int,
    reference: Tensor,
    out_type: Any,
    mean: float,
    std_dev: float,
    alpha: float,
    prog: Sequence,
    debug_context: Context = None,
) -> Tensor:
    """`normal`, with no value further from the mean than `alpha` standard deviations."""
    call = Call(graph, "poprand.truncated_normal", debug_context)
    out = _output(call, reference, out_type, FLOATS)
    mean = call.number("mean", mean)
    std_dev = call.number("std_dev", std_dev, low=0)
    reach = call.number("alpha", alpha, low=0) * std_dev
    lowest, greatest = type_limits(out.type)
    low = max(mean - reach, lowest)
    high = min(mean + reach, greatest)
    low, high = _inwards(call, "the bounds, mean -+ alpha * std_dev,", low, high, out.type)
    mass = erf(alpha / sqrt(2))

    def draw(generator: Generator, out: np.ndarray) -> None:
        values = special("ndtri")(generator.uniform((1 - mass) / 2, (1 + mass) / 2, out.shape))
        np.clip(values * std_dev + mean, low, high, out=out, casting="unsafe")

    return add_draw(call, seed, seed_modifier, draw, [], out, prog, cycles=12)
