"""Where random numbers come from: a seed that a call is given, or the replica's running generator.

The replica's index is never mixed in, so equal seeds give equal numbers on every replica.
"""

from collections.abc import Callable
from collections.abc import Sequence as Many

import numpy as np

from poplar_core import Cost, Graph, Sequence, Tensor, Type
from poplar_core.debug import Context
from poplar_core.engine.replica import Replica
from poplar_core.numbers import encode, widen
from poplar_core.programs.execute import VERTEX_OVERHEAD
from poplibs_core.poputil.call import Call
from poplibs_core.poputil.estimate import sweep
from poplibs_core.poputil.kernels import NARROW

__all__ = ["add_draw", "set_seed"]


def _generator(words: Many[int]) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(list(words)))


def _checked(call: Call, argument: str, seed: Tensor, seed_modifier: int) -> int:
    call.tensor(argument, seed, [Type.UNSIGNED_INT], shape=[2])
    return call.whole_number("seed_modifier", seed_modifier, 1 << 32)


def set_seed(
    graph: Graph, master_seed: Tensor, seed_modifier: int, prog: Sequence, debug_context: Context = None
) -> None:
    """Restart the running generator, which calls with no seed and stochastic rounding both draw on."""
    call = Call(graph, "poprand.set_seed", debug_context)
    modifier = _checked(call, "master_seed", master_seed, seed_modifier)

    def kernel(replica: Replica, seed: np.ndarray) -> None:
        replica.seed(*seed.tolist(), modifier)
        replica.state.pop(__name__, None)

    cost = Cost(graph.spread(VERTEX_OVERHEAD * graph.target.workers), graph.spread(master_seed.nbytes))
    call.add(prog, kernel, [master_seed], [], cost)


def add_draw(
    call: Call,
    seed: Tensor | None,
    seed_modifier: int,
    draw: Callable[..., object],
    inputs: Many[Tensor],
    out: Tensor,
    prog: Sequence,
    cycles: int,
) -> Tensor:
    """Append a step that runs `draw(generator, *inputs, out)`. A seed leaves the running generator alone."""
    modifier = 0 if seed is None else _checked(call, "seed", seed, seed_modifier)

    def seeded(_: Replica, words: np.ndarray, *arrays: np.ndarray) -> None:
        draw(_generator([*words.tolist(), modifier]), *arrays)

    def running(replica: Replica, *arrays: np.ndarray) -> None:
        if __name__ not in replica.state:
            replica.state[__name__] = _generator(replica.seed_words)
        draw(replica.state[__name__], *arrays)

    def nearest(replica: Replica, *arrays: np.ndarray) -> None:
        # Stochastic rounding draws on the running state, so it would keep a seeded call from repeating.
        *given, stored = arrays
        values = np.empty(stored.shape, np.float32)
        kernel(replica, *map(widen, given), values)
        encode(values, stored.dtype, nanoo=replica.nanoo, out=stored)

    kernel: Callable[..., None] = running if seed is None else seeded
    reads = [*inputs] if seed is None else [seed, *inputs]
    cost = sweep(out, reads, cycles=cycles)
    call.add(prog, nearest if out.type in NARROW else kernel, reads, [out], cost, raw=True)
    return out
