"""A training step of a perceptron, with a layer on each IPU and a share of the batch on each replica.

Micro-batches flow forward through the layers and then back, as in GPipe. The program just lists the
steps of one micro-batch after another. The IPUs overlap them because each has its own clock.

    python examples/pipeline.py --stages 4 --replicas 4 --micro-batches 8 --trace pipeline.json
"""

import argparse

import numpy as np

import gcl
from gclsim import workloads
from gclsim_core.errors import GclSimError
from gclsim_core.units import format_seconds
from poplar_core import FLOAT, Copy, Engine, Graph, IPUModel, Sequence, Tensor
from poplibs_core import poplin, popnn, popops

LEARNING_RATE = 1e-3
TANH = popnn.NonLinearityType.TANH


class Stage:
    """One layer, tanh(x @ weights), on one IPU."""

    def __init__(self, whole: Graph, ipu: int, weights: np.ndarray, prog: Sequence) -> None:
        tiles = whole.target.tiles_per_ipu
        self.graph = whole.create_virtual_graph(ipu * tiles, (ipu + 1) * tiles)
        self.prog = prog
        self.name = f"stage {ipu}"
        self.weights = self.variable(weights.shape, "weights")
        self.gradient = self.variable(weights.shape, "gradient")
        self.kept: list[tuple[Tensor, Tensor]] = []
        """Each micro-batch's input and output, for the way back."""
        whole.set_initial_value(self.weights, weights)
        whole.create_host_read(self.name, self.weights)
        popops.zero(self.graph, self.gradient, prog)

    def variable(self, shape: tuple[int, ...], name: str) -> Tensor:
        return self.graph.add_variable(FLOAT, shape, f"{self.name}/{name}", mapping="linear")

    def receive(self, tensor: Tensor, name: str) -> Tensor:
        """A copy on this IPU. Only it and the sender wait for each other."""
        here = self.variable(tensor.shape, name)
        self.prog.add(Copy(tensor, here))
        return here

    def forward(self, sent: Tensor) -> Tensor:
        name = f"forward {len(self.kept)}"
        x = self.receive(sent, "input")
        y = poplin.mat_mul(self.graph, x, self.weights, self.prog, name)
        popnn.non_linearity_in_place(self.graph, TANH, y, self.prog, name)
        self.kept.append((x, y))
        return y

    def backward(self, sent: Tensor) -> Tensor:
        x, y = self.kept.pop()
        name = f"backward {len(self.kept)}"
        error = self.receive(sent, "error")
        delta = popnn.non_linearity_input_gradient(self.graph, TANH, y, error, self.prog, name)
        poplin.mat_mul_acc(self.graph, self.gradient, 1.0, x.transpose(), delta, self.prog, name)
        return poplin.mat_mul(self.graph, delta, self.weights.transpose(), self.prog, name)

    def update(self) -> None:
        """This IPU averages its gradient with the same stage of the other replicas."""
        gcl.all_reduce_in_place_cross_replica(self.graph, self.gradient, "mean", self.prog, None, self.name)
        popops.scaled_subtract_from(self.graph, self.weights, self.gradient, LEARNING_RATE, self.prog)


def build(graph: Graph, weights: np.ndarray, batch_shape: tuple[int, ...]) -> Sequence:
    """The loss is half the sum of the squared errors. A batch is [micro-batch, row, feature]."""
    for library in (poplin, popnn, popops):
        library.add_codelets(graph)
    prog = Sequence()
    stages = [Stage(graph, ipu, layer, prog) for ipu, layer in enumerate(weights)]
    inputs = stages[0].variable(batch_shape, "inputs")
    targets = stages[-1].variable(batch_shape, "targets")
    graph.create_host_write("inputs", inputs)
    graph.create_host_write("targets", targets)

    errors = []
    for x, target in zip(inputs, targets, strict=True):
        for stage in stages:
            x = stage.forward(x)
        errors.append(popops.sub(stages[-1].graph, x, target, prog))
    for error in reversed(errors):
        for stage in reversed(stages):
            error = stage.backward(error)
    for stage in stages:
        stage.update()
    return prog


def numpy_change(weights: np.ndarray, inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """What the step adds to the weights, worked out in float64 on the whole batch at once."""
    replicas, width = len(inputs), inputs.shape[-1]
    activations = [inputs.reshape(-1, width).astype(np.float64)]
    for layer in weights:
        activations.append(np.tanh(activations[-1] @ layer))
    error = activations[-1] - targets.reshape(-1, width)
    gradients = np.empty(weights.shape)
    for index in reversed(range(len(weights))):
        delta = error * (1 - activations[index + 1] ** 2)
        gradients[index] = activations[index].T @ delta / replicas
        error = delta @ weights[index].T
    return -LEARNING_RATE * gradients


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--stages", type=int, choices=[1, 2, 4, 8, 16], default=4, help="layers, and so IPUs in a replica"
    )
    parser.add_argument("--replicas", type=int, default=4)
    parser.add_argument("--micro-batches", type=int, default=8)
    parser.add_argument("--rows", type=int, default=32, help="of a micro-batch")
    parser.add_argument("--width", type=int, default=256, help="of a layer")
    parser.add_argument("--trace", help="write a trace here, for ui.perfetto.dev")
    given = parser.parse_args(arguments)
    if min(given.replicas, given.micro_batches, given.rows, given.width) < 1:
        parser.error("--replicas, --micro-batches, --rows and --width must each be at least 1")

    random = np.random.default_rng(0)
    weights = random.standard_normal((given.stages, given.width, given.width), np.float32) / given.width**0.5
    batch_shape = (given.micro_batches, given.rows, given.width)
    inputs, targets = random.standard_normal((2, given.replicas, *batch_shape), np.float32)

    device = IPUModel("ipu2", num_ipus=given.stages * given.replicas).create_device()
    graph = Graph(device.target, replication_factor=given.replicas)
    engine = Engine(graph, build(graph, weights, batch_shape))
    engine.load(device)
    engine.write_tensor("inputs", inputs)
    engine.write_tensor("targets", targets)
    engine.run()

    trained = np.stack([engine.read_tensor(f"stage {ipu}") for ipu in range(given.stages)], axis=1)
    expected = numpy_change(weights, inputs, targets)
    error = abs(trained - weights - expected).max() / abs(expected).max()
    if not error < 1e-4:
        raise SystemExit(f"the weights' change is {error:.1e} from numpy's")
    print(f"Every replica's weights changed as numpy's did, to {error:.0e} of the largest change.\n")
    print(engine.simulated_time())
    if given.stages * given.replicas <= 16:
        on_bow = workloads.simulate(engine.workload(), "bow-pod16")
        print(f"\nThe same run on bow-pod16: {format_seconds(on_bow.seconds)}")
    if given.trace:
        engine.write_trace(given.trace)


if __name__ == "__main__":
    try:
        main()
    except GclSimError as error:
        raise SystemExit(f"error: {error}") from None
