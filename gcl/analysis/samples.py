"""Random inputs, a row per replica: for checking a collective, and for studying its rounding."""

from collections.abc import Callable

import numpy as np

from gcl.calls.call import Call
from gcl.collectives.operators import CollectiveOperator, family_of
from gclsim_core.limits import check_limit, whole_number
from gclsim_core.names import find_named

__all__ = ["DISTRIBUTIONS", "drawn_inputs", "sample_inputs"]

MAX_GENERATED_BYTES = 2**32
DISTRIBUTIONS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "normal": lambda rng, count: rng.standard_normal(count, np.float32),
    "uniform": lambda rng, count: rng.random(count, np.float32),
    # Either sign and magnitudes over several decades, as gradients have.
    "lognormal": lambda rng, count: np.copysign(
        np.exp(2 * rng.standard_normal(count, np.float32)), rng.random(count, np.float32) - 0.5
    ),
}
_PROBES: dict[CollectiveOperator, tuple[int, int]] = {
    CollectiveOperator.MUL: (3, 1),
    CollectiveOperator.MIN: (1, 2),
    CollectiveOperator.MAX: (2, 1),
    CollectiveOperator.LOGICAL_AND: (False, True),
}
"""A value that decides a result, and one that leaves it alone. For the other operators they are 1 and 0."""
_DRAWN_AT_ONCE = 2**20


def sample_inputs(call: Call) -> np.ndarray:
    """Inputs on which a wrong result shows, and a right one stays in range. They are the same every time."""
    (tensor,), groups = call.tensors, call.groups
    random = np.random.default_rng(0)
    inputs = np.empty((groups.replicas, *tensor.shape), tensor.dtype)
    for part in _parts(inputs):
        part[:] = _random_values(random, len(part), call)
    ranks = groups.size
    rows = inputs.reshape(groups.replicas, inputs[0].size)
    if call.op not in (None, CollectiveOperator.LOCAL) and rows.shape[1] >= ranks:
        # Rounding can swallow one term of hundreds, so rank r alone decides element r.
        deciding, neutral = _PROBES.get(call.op or CollectiveOperator.ADD, (1, 0))
        rows[:, :ranks] = neutral
        rows[groups.members, np.arange(ranks)] = deciding
    return inputs


def _parts(array: np.ndarray) -> list[np.ndarray]:
    """Views that cover it, each short enough that drawing its values takes little memory."""
    return np.split(array.ravel(), range(_DRAWN_AT_ONCE, array.size, _DRAWN_AT_ONCE))


def _random_values(random: np.random.Generator, count: int, call: Call) -> np.ndarray:
    dtype, op, ranks = call.tensors[0].dtype, call.op, call.groups.size
    if family_of(dtype) == "integer":
        values = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, count, dtype)
        return values | 1 if op is CollectiveOperator.MUL else values  # Even factors soon wrap to zero.
    if family_of(dtype) == "bool":
        chance = 0.5 if op in (None, CollectiveOperator.LOCAL) else 0.5 / ranks  # So both answers come up.
        rare = random.random(count, np.float32) < chance
        return ~rare if op is CollectiveOperator.LOGICAL_AND else rare
    noise = 2 * random.random(count, np.float64 if dtype.itemsize == 8 else np.float32) - 1
    if op is CollectiveOperator.MUL:
        return np.exp(noise / ranks**0.5)
    return noise / ranks**0.25 if op is CollectiveOperator.SQUARE_ADD else noise


def drawn_inputs(replicas: int, elements: int, distribution: str, seed: int) -> np.ndarray:
    """A row of float32 for each replica."""
    draw = find_named(distribution, DISTRIBUTIONS, "distribution")
    random = np.random.default_rng(whole_number("the seed", seed, least=0))
    whole_number("the number of elements", elements)
    check_limit(replicas * elements * 4, MAX_GENERATED_BYTES, "bytes of data", "give a smaller size")
    data = np.empty((replicas, elements), np.float32)
    for part in _parts(data):
        part[:] = draw(random, len(part))
    return data
