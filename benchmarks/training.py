"""A training step through the engine, beside the same arithmetic in plain numpy."""

from collections.abc import Iterator
from collections.abc import Sequence as Many
from itertools import pairwise

import numpy as np

from benchmarks.harness import Row, side_by_side
from examples.train_digits import LEARNING_RATE, MOMENTUM, Network, update_replicated, variable
from poplar_core import FLOAT, UNSIGNED_INT, Engine, Graph, IPUModel, Sequence

__all__ = ["NumpyNetwork", "measure"]


class NumpyNetwork:
    """The digits example's network and optimiser, as one would write them without Poplar."""

    def __init__(self, widths: Many[int], parameters: np.ndarray) -> None:
        self.arrays: list[np.ndarray] = []
        for inputs, outputs in pairwise(widths):
            weights, biases, parameters = np.split(parameters, [inputs * outputs, (inputs + 1) * outputs])
            self.arrays += [weights.reshape(inputs, outputs).copy(), biases.copy()]
        self.velocities = [np.zeros_like(array) for array in self.arrays]

    def step(self, images: np.ndarray, labels: np.ndarray) -> None:
        weights, acts = self.arrays[::2], [images]
        for w, b in zip(weights, self.arrays[1::2], strict=True):
            z = acts[-1] @ w
            z += b
            acts.append(z if w is weights[-1] else np.maximum(z, 0, out=z))
        deltas = np.exp(z - z.max(axis=1, keepdims=True))
        deltas /= deltas.sum(axis=1, keepdims=True)
        deltas[np.arange(len(labels)), labels] -= 1
        gradients: list[np.ndarray] = []
        for i in reversed(range(len(weights))):
            gradients[:0] = acts[i].T @ deltas, deltas.sum(axis=0)
            if i:
                deltas = deltas @ weights[i].T
                deltas *= acts[i] > 0
        for array, velocity, gradient in zip(self.arrays, self.velocities, gradients, strict=True):
            velocity *= MOMENTUM
            gradient /= len(labels)
            velocity += gradient
            array -= LEARNING_RATE * velocity


def _row(width: int, batch: int) -> Row:
    device = IPUModel("ipu2").create_device()
    random = np.random.default_rng(0)
    widths = [width] * 4
    graph, start, step = Graph(device.target), Sequence(), Sequence()
    network = Network(graph, widths)
    network.initialise(0, start)
    images, labels = variable(graph, FLOAT, [batch, width], "x"), variable(graph, UNSIGNED_INT, [batch], "y")
    update_replicated(network, network.gradients(images, labels, step), batch, step)
    graph.create_host_read("parameters", network.parameters)
    graph.create_host_write("x", images)
    graph.create_host_write("y", labels)
    # Fresh labels cannot be learnt, so neither side's gradients decay into slow subnormals.
    x = random.standard_normal((batch, width), np.float32) / 10

    def fresh_labels() -> np.ndarray:
        return random.integers(width, size=batch, dtype=np.uint32)

    with Engine(graph, [start, step]) as engine:
        engine.load_and_run(device)
        engine.write_tensor("x", x)
        peer = NumpyNetwork(widths, engine.read_tensor("parameters", 0))

        def ours() -> None:
            engine.write_tensor("y", fresh_labels())
            engine.run(1)

        times = side_by_side(ours, lambda: peer.step(x, fresh_labels()))
    work = f"Training step, 3 layers of {width:,}, batch {batch}"
    return Row(work, times[0], "numpy", times[1], 1 / 1.5 if width >= 1024 else None)


def measure() -> Iterator[Row]:
    for width, batch in (1024, 256), (1024, 32), (128, 32):
        yield _row(width, batch)
