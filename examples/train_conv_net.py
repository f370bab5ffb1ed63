"""Train a small convolutional network with pooling on handwritten digits, across replicas.

python examples/train_conv_net.py [--system pod16] [--steps 150]

Every replica holds the training set, and looks up its own share of each batch, so a whole run needs no help
from the host. The replicas sum their gradients with GCL.
"""

from dataclasses import dataclass
from math import prod, sqrt
from typing import Any

import click
import numpy as np

import gcl
from gclsim_core.errors import GclSimError
from gclsim_core.units import ceil_div, counted, format_seconds
from poplar_core import (
    FLOAT,
    UNSIGNED_INT,
    Copy,
    Engine,
    Graph,
    LocalDevice,
    Sequence,
    Target,
    Tensor,
    cycle_count,
)
from poplibs_core import poplin, popnn, popops, poprand
from poplibs_core.popops.expr import Cast, Exp, _1, _2, _3

SIDE, CHANNELS, CLASSES = 8, 16, 10
FEATURES = CHANNELS * (SIDE // 2) ** 2
SHAPES = {"kernels": (1, CHANNELS, 1, 3, 3), "biases": (CHANNELS,), "dense": (FEATURES, CLASSES)}
BATCH = 64  # Samples in a step, over all the replicas; rounded up so that each has as many.
LEARNING_RATE, MOMENTUM = 0.1, 0.9
HELD_OUT = 360  # A fifth of the 1,797 digits.


def placed(graph: Graph, values: np.ndarray, name: str) -> Tensor:
    """A variable that starts with these values."""
    tensor = graph.add_variable(values.dtype, values.shape, name, mapping="linear")
    graph.set_initial_value(tensor, values)
    return tensor


def parts_of(flat: Tensor) -> list[Tensor]:
    """The parameters lie in one flat tensor, so that one collective sums all their gradients."""
    parts, start = [], 0
    for shape in SHAPES.values():
        parts.append(flat[start : start + prod(shape)].reshape(shape))
        start += prod(shape)
    return parts


class Network:
    """A 3 x 3 convolution, ReLU, 2 x 2 max pooling and a dense layer, applied to some images."""

    def __init__(self, graph: Graph, parameters: Tensor, images: Tensor, prog: Sequence) -> None:
        self.graph = graph
        self.parameters = parameters
        kernels, biases, dense = parts_of(parameters)
        batch = len(images)
        self.conv = poplin.ConvParams(FLOAT, batch, [SIDE + 2] * 2, [3, 3], 1, CHANNELS)
        self.pool = popnn.pooling.PoolParams(
            "max", [SIDE] * 2, [2, 2], [2, 2], [0, 0], [0, 0], CHANNELS, batch, FLOAT
        )

        self.padded = popops.pad(graph, images.reshape(batch, 1, SIDE, SIDE), [0, 0, 1, 1], [0, 0, 1, 1])
        self.features = poplin.convolution(graph, self.padded, kernels, self.conv, False, prog, "conv")
        poplin.add_bias(graph, self.features, biases, prog, "conv")
        popnn.relu_in_place(graph, self.features, prog, "conv")
        self.pooled = popnn.pooling.pool(graph, self.pool, self.features, prog, "pool")
        scores = poplin.mat_mul(graph, self.pooled.flatten(1), dense, prog, "dense")
        self.log_probabilities = popnn.log_softmax(graph, scores, prog, "dense")

    def gradients(self, labels: Tensor, prog: Sequence) -> Tensor:
        """The gradients of the cross entropy, summed over the images, laid out as the parameters are."""
        graph = self.graph
        dense = parts_of(self.parameters)[2]
        gradients = graph.clone(self.parameters, "gradients")
        d_kernels, d_biases, d_dense = parts_of(gradients)

        d_scores = graph.clone(self.log_probabilities, "one-hot labels")
        popops.encode_one_hot(graph, labels, d_scores, prog, "loss")
        popops.map_in_place(graph, Exp(_2) - _1, [d_scores, self.log_probabilities], prog, "loss")
        poplin.mat_mul_with_output(
            graph, self.pooled.flatten(1).transpose(), d_scores, d_dense, prog, "dense"
        )
        d_flat = poplin.mat_mul(graph, d_scores, dense.transpose(), prog, "dense")
        d_pooled = d_flat.reshape(self.pooled.shape)
        d_features = popnn.pooling.pool_input_gradient(
            graph, self.pool, self.features, self.pooled, d_pooled, True, prog, "pool"
        )
        d_sums = popnn.non_linearity_input_gradient(graph, "relu", self.features, d_features, prog, "conv")
        popops.reduce_with_output(graph, d_sums, d_biases, [0, 2, 3], "add", prog, "conv")
        weight_deltas = poplin.calculate_weight_deltas(graph, d_sums, self.padded, self.conv, prog, "conv")
        prog.add(Copy(weight_deltas, d_kernels))
        return gradients


def initialise(graph: Graph, prog: Sequence) -> Tensor:
    """Every replica has the same seed, and so the same parameters."""
    parameters = placed(graph, np.zeros(sum(map(prod, SHAPES.values())), np.float32), "parameters")
    seed = placed(graph, np.array([0, 0], np.uint32), "seed")
    kernels, _, dense = parts_of(parameters)
    for modifier, (weights, inputs) in enumerate([(kernels, 9), (dense, FEATURES)]):
        drawn = poprand.normal(graph, seed, modifier, weights, FLOAT, 0, sqrt(1 / inputs), prog)
        prog.add(Copy(drawn, weights))
    return parameters


def training_loop(graph: Graph, parameters: Tensor, images: Tensor, labels: Tensor, steps: int) -> Sequence:
    share = ceil_div(BATCH, graph.replication_factor)
    batch = share * graph.replication_factor
    velocity = graph.clone(parameters, "velocity")
    replica = graph.add_replication_index_constant()
    graph.set_tile_mapping(replica, 0)

    def step(counter: Tensor) -> Sequence:
        prog = Sequence()
        rows = popops.create_indices_tensor(graph, [0], share)
        popops.iota(graph, rows, 0, prog)
        # _1, _2 and _3 stand for the three tensors: the place in the share, the replica and the step.
        popops.map_in_place(
            graph, (_1 + _2 * share + _3 * batch) % len(images), [rows, replica, counter], prog
        )
        own_images = popops.multi_slice(graph, images, rows, [0], [1], prog)
        own_labels = popops.multi_slice(graph, labels, rows, [0], [1], prog)
        gradients = Network(graph, parameters, own_images, prog).gradients(own_labels.flatten(), prog)
        gcl.all_reduce_in_place_cross_replica(graph, gradients, "add", prog, "sum gradients")
        popops.scaled_add_to(graph, velocity, MOMENTUM, gradients, 1 / batch, prog, "optimiser")
        popops.scaled_subtract_from(graph, parameters, velocity, LEARNING_RATE, prog, "optimiser")
        return prog

    return popops.counted_loop(graph, steps, step)


def guesses(graph: Graph, parameters: Tensor, images: Tensor, labels: Tensor, prog: Sequence) -> Tensor:
    """How many of the labels are the network's first guess, and how many are its second."""
    scores = Network(graph, parameters, images, prog).log_probabilities
    _, classes = popops.top_k_with_permutation(graph, prog, scores, popops.TopKParams(2))
    hits = popops.map(graph, Cast(_1 == _2, UNSIGNED_INT), [classes, labels.expand([1])], prog)
    return popops.reduce(graph, hits, [0], "add", prog)


@dataclass(frozen=True)
class Outcome:
    accuracy: float
    top_two_accuracy: float
    cycles: int
    """The simulated cycles of all the training steps."""
    parameters: np.ndarray
    """A row for each replica."""


def train(device: Any, steps: int) -> Outcome:
    from sklearn.datasets import load_digits

    pixels, digits = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(digits))
    graph = Graph(device.target, device.target.num_ipus)
    start = Sequence()
    test = Sequence()
    for library in popops, poplin, popnn, poprand:
        library.add_codelets(graph)
    images = placed(graph, (pixels[order] / 16).astype(np.float32), "images")
    labels = placed(graph, digits[order].astype(np.uint32), "labels")

    parameters = initialise(graph, start)
    training = training_loop(graph, parameters, images[HELD_OUT:], labels[HELD_OUT:], steps)
    graph.create_host_read("cycles", cycle_count(graph, training, 0))
    graph.create_host_read("guesses", guesses(graph, parameters, images[:HELD_OUT], labels[:HELD_OUT], test))
    graph.create_host_read("parameters", parameters)

    with Engine(graph, Sequence(start, training, test)) as engine:
        engine.load_and_run(device)
        first, second = engine.read_tensor("guesses", replica=0).tolist()
        low, high = engine.read_tensor("cycles", replica=0).tolist()
        return Outcome(
            first / HELD_OUT,
            (first + second) / HELD_OUT,
            (high << 32) + low,
            engine.read_tensor("parameters"),
        )


@click.command(help=__doc__.partition("\n")[0], context_settings={"show_default": True})
@click.option("--system", default="pod4", help="A preset or a system file. Each IPU is a replica.")
@click.option("--steps", type=click.IntRange(1, 20_000), default=150)
def main(system: str, steps: int) -> None:
    try:
        target = Target.from_system(system)
        outcome = train(LocalDevice(target), steps)
    except GclSimError as error:
        raise click.ClickException(str(error)) from None
    click.echo(
        f"{counted(steps, 'step')} on {counted(target.num_ipus, 'replica')}: {outcome.accuracy:.1%} of the "
        f"held-out digits are the first guess, and {outcome.top_two_accuracy:.1%} are in the first two"
    )
    cycles = outcome.cycles // steps
    click.echo(f"a step takes {cycles:,} simulated cycles, or {format_seconds(cycles / target.clock)}")


if __name__ == "__main__":
    main()
