"""Train a network on scikit-learn's handwritten digits, data-parallel, with Poplar, PopLibs and GCL alone.

python examples/train_digits.py [--sharded] [--gradient-type half] [--system pod64] [--json]
"""

import json
from collections.abc import Sequence as Many
from dataclasses import dataclass
from itertools import pairwise
from math import sqrt
from typing import Any

import click
import numpy as np

import gcl
import replicas
from gclsim_core.errors import GclSimError
from gclsim_core.units import ceil_div, format_seconds
from poplar_core import FLOAT, UNSIGNED_INT, Copy, Engine, Graph, Repeat, RunTime, Sequence, Tensor
from poplibs_core import poplin, popnn, popops, poprand

WIDTHS = (64, 128, 10)
BATCH = 128  # Samples in a step, over all the replicas; rounded up so that each has as many.
LEARNING_RATE, MOMENTUM = 0.1, 0.9
HELD_OUT = 360  # A fifth of the 1,797 digits.


def variable(graph: Graph, type: Any, shape: Many[int], name: str) -> Tensor:
    return graph.add_variable(type, shape, name, mapping="linear")


def constant(graph: Graph, type: Any, values: Many[int], name: str) -> Tensor:
    tensor = graph.add_constant(type, [len(values)], values, name)
    graph.set_tile_mapping(tensor, 0)
    return tensor


class Network:
    """Dense layers with ReLU between them. The parameters are one flat tensor, for one collective."""

    def __init__(self, graph: Graph, widths: Many[int]) -> None:
        for library in popops, poplin, popnn, poprand:
            library.add_codelets(graph)
        self.graph = graph
        self.widths = widths
        size = sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))
        self.parameters = variable(graph, FLOAT, [size], "parameters")

    def layers(self, flat: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Views of each layer's weights and biases."""
        layers = []
        start = 0
        for inputs, outputs in pairwise(self.widths):
            block = flat[start : start + (inputs + 1) * outputs].reshape(inputs + 1, outputs)
            layers.append((block[:-1], block[-1]))
            start += block.size
        return layers

    def initialise(self, seed: int, prog: Sequence) -> None:
        """Every replica has the same seed, and so the same weights."""
        graph = self.graph
        words = constant(graph, UNSIGNED_INT, [seed, 0], "seed")
        for i, (weights, biases) in enumerate(self.layers(self.parameters)):
            drawn = poprand.normal(graph, words, i, weights, FLOAT, 0, sqrt(2 / len(weights)), prog)
            prog.add(Copy(drawn, weights))
            popops.zero(graph, biases, prog)

    def forward(self, images: Tensor, prog: Sequence) -> list[Tensor]:
        """The input of each layer, and then the probabilities."""
        graph = self.graph
        layers = self.layers(self.parameters)
        acts = [images]
        for i, (weights, biases) in enumerate(layers, 1):
            acts.append(poplin.mat_mul(graph, acts[-1], weights, prog, f"layer {i}"))
            popops.add_in_place(graph, acts[-1], biases, prog, f"layer {i}")
            activation = "relu" if i < len(layers) else "softmax_stable"
            popnn.non_linearity_in_place(graph, activation, acts[-1], prog, f"layer {i}")
        return acts

    def gradients(self, images: Tensor, labels: Tensor, prog: Sequence) -> Tensor:
        """The gradients of the loss, summed over this replica's samples."""
        graph = self.graph
        *acts, probabilities = self.forward(images, prog)
        loss = graph.clone(FLOAT, labels, "loss")
        deltas = graph.clone(probabilities, "deltas")
        prog.add(popnn.calc_loss(graph, probabilities, labels, loss, deltas, "cross_entropy_loss"))
        gradients = graph.clone(self.parameters, "gradients")
        for i in reversed(range(len(acts))):
            weights, _ = self.layers(self.parameters)[i]
            d_weights, d_biases = self.layers(gradients)[i]
            name = f"layer {i + 1}/backward"
            poplin.mat_mul_with_output(graph, acts[i].transpose(), deltas, d_weights, prog, name)
            popops.reduce_with_output(graph, deltas, d_biases, [0], "add", prog, name)
            if i:
                deltas = poplin.mat_mul(graph, deltas, weights.transpose(), prog, name)
                deltas = popnn.non_linearity_input_gradient(graph, "relu", acts[i], deltas, prog, name)
        return gradients


def descend(graph: Graph, parameters: Tensor, gradients: Tensor, batch: int, prog: Sequence) -> None:
    """Gradient descent with momentum, whose velocity is as large as the parameters that it is given."""
    velocity = graph.clone(parameters, "velocity")
    popops.scaled_add_to(graph, velocity, MOMENTUM, gradients, 1 / batch, prog, "optimiser")
    popops.scaled_subtract_from(graph, parameters, velocity, LEARNING_RATE, prog, "optimiser")


def update_replicated(network: Network, gradients: Tensor, batch: int, step: Sequence) -> None:
    """Every replica sums all the gradients, and updates all the parameters."""
    gcl.all_reduce_in_place_cross_replica(network.graph, gradients, "add", step)
    descend(network.graph, network.parameters, gradients, batch, step)


def update_sharded(network: Network, gradients: Tensor, batch: int, step: Sequence, start: Sequence) -> None:
    """Every replica sums and updates its own shard, and so keeps only that much of the optimiser's state."""
    graph, parameters = network.graph, network.parameters
    reorder = gcl.CollectiveBalancedReorder(graph, parameters, graph.replication_factor)

    def scatter(tensor: Tensor, op: str, prog: Sequence) -> Tensor:
        shards = reorder.create_collectives_tensor(tensor.type)
        own = reorder.create_replica_slice(tensor.type)
        prog.add(Copy(tensor, reorder.undo_rearrange_for_collective(shards)))
        gcl.reduce_scatter_to_destination_cross_replica(graph, shards.flatten(), own, op, prog)
        return own

    shard = scatter(parameters, "local", start)  # The LOCAL operator sends nothing: each keeps its own part.
    gathered = reorder.create_collectives_tensor(FLOAT)
    descend(graph, shard, scatter(gradients, "add", step), batch, step)
    gcl.all_gather_to_destination_cross_replica(graph, shard, gathered, step)
    step.add(Copy(reorder.undo_rearrange_for_collective(gathered), parameters))


def receive(graph: Graph, name: str, samples: int, prog: Sequence) -> tuple[Tensor, Tensor]:
    """Images and their labels, from a pair of streams."""
    images = variable(graph, FLOAT, [samples, WIDTHS[0]], f"{name} images")
    labels = variable(graph, UNSIGNED_INT, [samples], f"{name} labels")
    for tensor in images, labels:
        prog.add(Copy(graph.add_host_to_device_fifo(tensor.name, tensor.type, tensor.size), tensor))
    return images, labels


def load(steps: int, batch: int, test_size: int, seed: int) -> dict[str, np.ndarray]:
    """What each stream carries: a batch for every step, and the held-out digits padded with masked ones."""
    from sklearn.datasets import load_digits

    pixels, digits = load_digits(return_X_y=True)
    images, labels = (pixels / 16).astype(np.float32), digits.astype(np.uint32)
    random = np.random.default_rng(seed)
    held_out, training = np.split(random.permutation(len(images)), [HELD_OUT])
    epochs = [random.permutation(training) for _ in range(ceil_div(steps * batch, len(training)))]
    order = np.concatenate(epochs)[: steps * batch].reshape(steps, batch)
    padding = (0, test_size - HELD_OUT)
    return {
        "training images": images[order],
        "training labels": labels[order],
        "test images": images[np.pad(held_out, padding)],
        "test labels": np.pad(labels[held_out], padding, constant_values=popnn.MASKED_LABEL_CODE),
    }


@dataclass(frozen=True)
class Outcome:
    accuracy: float
    time: RunTime
    """The simulated time of all the training steps."""
    data: dict[str, np.ndarray]
    initial: np.ndarray
    final: np.ndarray
    """The parameters, a row for each replica."""


def train(
    device: Any, steps: int = 400, sharded: bool = False, gradient_type: str = "float", seed: int = 0
) -> Outcome:
    count = device.target.num_ipus
    graph = Graph(device.target, count)
    share, test_share = ceil_div(BATCH, count), ceil_div(HELD_OUT, count)
    network = Network(graph, WIDTHS)
    start, step, test = Sequence(), Sequence(), Sequence()

    network.initialise(seed, start)
    gradients = network.gradients(*receive(graph, "training", share, step), step)
    if gradient_type != "float":
        gradients = popops.cast(graph, gradients, gradient_type, step)
    if sharded:
        update_sharded(network, gradients, share * count, step, start)
    else:
        update_replicated(network, gradients, share * count, step)

    images, labels = receive(graph, "test", test_share, test)
    correct = variable(graph, UNSIGNED_INT, [], "correct")
    popops.zero(graph, correct, test)
    test.add(popnn.calc_accuracy(graph, network.forward(images, test)[-1], labels, correct))
    gcl.all_reduce_in_place_cross_replica(graph, correct, "add", test)

    graph.create_host_read("parameters", network.parameters)
    graph.create_host_read("correct", correct)
    data = load(steps, share * count, test_share * count, seed)
    with Engine(graph, [start, Repeat(steps, step), test]) as engine:
        engine.load(device)
        for handle, values in data.items():
            engine.connect_stream(handle, values)
        engine.run(0)
        initial = engine.read_tensor("parameters")
        engine.run(1)
        time = engine.simulated_time()
        engine.run(2)
        accuracy = int(engine.read_tensor("correct", replica=0)) / HELD_OUT
        return Outcome(accuracy, time, data, initial, engine.read_tensor("parameters"))


def _one_of(*names: str) -> dict[str, Any]:
    return {"type": click.Choice(names, case_sensitive=False), "default": names[0]}


@click.command(help=__doc__.partition("\n")[0], context_settings={"show_default": True})
@click.option("--system", default="pod16", help="A preset or a system file. Each IPU is a replica.")
@click.option("--sharded", is_flag=True, help="Shard the optimiser, in place of a gradient all-reduce.")
@click.option("--gradient-type", **_one_of("float", "half", "bfloat16"), help="What gradients are summed in.")
@click.option("--backend", **_one_of("ray", "local"), help="An actor for each replica, or one process.")
@click.option("--steps", type=click.IntRange(1, 20_000), default=400)
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def main(system: str, backend: str, steps: int, as_json: bool, **how: Any) -> None:
    try:
        with replicas.launch(system, backend=backend) as cluster:
            count = cluster.target.num_ipus
            outcome = train(cluster, steps, **how)
    except GclSimError as error:
        raise click.ClickException(str(error)) from None
    time = outcome.time
    parts = {"compute": time.compute, "communication": time.communication - time.host, "host": time.host}
    if as_json:
        facts = {"accuracy": outcome.accuracy, "replicas": count, "steps": steps}
        seconds = {
            f"{name}_seconds": total / steps for name, total in ({"step": time.seconds} | parts).items()
        }
        click.echo(json.dumps(facts | seconds))
        return
    click.echo(f"{steps} steps on {count} replicas: {outcome.accuracy:.1%} accuracy on held-out digits")
    split = ", ".join(f"{name} {format_seconds(total / steps)}" for name, total in parts.items())
    click.echo(f"simulated time of a step {format_seconds(time.seconds / steps)}: {split}")


if __name__ == "__main__":
    main()
