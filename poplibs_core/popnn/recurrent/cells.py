"""One time step of an LSTM and of a GRU, forward and backward, on float32 arrays.

A cell's gates lie along the first axis of its arrays: [gates, batch, size]. A state is a tuple of
[batch, size] arrays, the first of which is the output.
"""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from poplibs_core.popnn.non_linearity import Activation

__all__ = ["GruCell", "LstmCell", "RecurrentCell", "State"]

State = tuple[np.ndarray, ...]


class RecurrentCell(Protocol):
    gates: ClassVar[int]
    states: ClassVar[int]
    """The arrays in a state."""
    kept: ClassVar[int]
    """The [batch, size] arrays that each step keeps for the backward pass, after its old state."""
    deltas: ClassVar[int]
    """The gradients that the backward pass keeps for the weight update, starting with one for each gate."""

    def bias_shape(self, size: int) -> tuple[int, ...]: ...

    def forward(
        self, weighted: np.ndarray, state: State, weights: np.ndarray, biases: np.ndarray, kept: np.ndarray
    ) -> State:
        """The next state. `weighted` is the step's input times the input weights."""

    def backward(
        self, gradient: State, state: State, weights: np.ndarray, kept: np.ndarray, deltas: np.ndarray
    ) -> State:
        """The gradient of the step's old `state`, from that of its new one. It fills `deltas`."""

    def recurrent_gradients(
        self, outputs: np.ndarray, kept: np.ndarray, deltas: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Of the output weights and of the biases.

        `kept` has an axis of steps first. In the other two, the batch is every sequence's every step.
        """


def _through(deltas: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The gradient of what was multiplied by these gates' weights."""
    return (deltas @ weights.mT).sum(axis=0)


@dataclass(frozen=True)
class LstmCell:
    order: tuple[int, ...]
    """Where the forget gate, the input gate, the candidate and the output gate lie."""
    activation: Activation
    gate: Activation

    gates: ClassVar[int] = 4
    states: ClassVar[int] = 2
    kept: ClassVar[int] = 5  # The four gates, and the activation of the new cell state.
    deltas: ClassVar[int] = 4

    def bias_shape(self, size: int) -> tuple[int, ...]:
        return self.gates, size

    def forward(
        self, weighted: np.ndarray, state: State, weights: np.ndarray, biases: np.ndarray, kept: np.ndarray
    ) -> State:
        units = np.matmul(state[0], weights, out=kept[:4])
        units += weighted
        units += biases[:, None]
        forget, input_gate, candidate, output_gate = (units[place] for place in self.order)
        for one in forget, input_gate, output_gate:
            self.gate.forward(one, out=one)
        self.activation.forward(candidate, out=candidate)
        cell_state = forget * state[1] + input_gate * candidate
        self.activation.forward(cell_state, out=kept[4])
        return output_gate * kept[4], cell_state

    def backward(
        self, gradient: State, state: State, weights: np.ndarray, kept: np.ndarray, deltas: np.ndarray
    ) -> State:
        forget, input_gate, candidate, output_gate = (kept[place] for place in self.order)
        d_forget, d_input_gate, d_candidate, d_output_gate = (deltas[place] for place in self.order)
        d_cell_state = np.empty_like(forget)
        self.activation.backward(kept[4], gradient[0] * output_gate, d_cell_state)
        d_cell_state += gradient[1]
        self.gate.backward(output_gate, gradient[0] * kept[4], d_output_gate)
        self.gate.backward(forget, d_cell_state * state[1], d_forget)
        self.gate.backward(input_gate, d_cell_state * candidate, d_input_gate)
        self.activation.backward(candidate, d_cell_state * input_gate, d_candidate)
        return _through(deltas, weights), d_cell_state * forget

    def recurrent_gradients(
        self, outputs: np.ndarray, kept: np.ndarray, deltas: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return outputs.T @ deltas, deltas.sum(axis=1)


@dataclass(frozen=True)
class GruCell:
    order: tuple[int, ...]
    """Where the reset gate, the update gate and the candidate lie."""
    activation: Activation
    gate: Activation
    reset_after: bool
    """Whether the reset gate acts on the old output once it is weighted. Each gate then has two biases."""

    # The fourth array kept is what the reset gate multiplies. The fourth delta is that of the product
    # with the candidate's output weights.
    gates: ClassVar[int] = 3
    states: ClassVar[int] = 1
    kept: ClassVar[int] = 4
    deltas: ClassVar[int] = 4

    def bias_shape(self, size: int) -> tuple[int, ...]:
        return (self.gates, 2, size) if self.reset_after else (self.gates, size)

    def forward(
        self, weighted: np.ndarray, state: State, weights: np.ndarray, biases: np.ndarray, kept: np.ndarray
    ) -> State:
        (old,) = state
        r, u, c = self.order
        for place in r, u:
            one = np.matmul(old, weights[place], out=kept[place])
            one += weighted[place]
            one += biases[place].sum(axis=0) if self.reset_after else biases[place]
            self.gate.forward(one, out=one)
        if self.reset_after:
            np.add(old @ weights[c], biases[c, 1], out=kept[3])
            candidate = kept[r] * kept[3] + biases[c, 0]
        else:
            kept[3] = old
            candidate = (kept[r] * old) @ weights[c] + biases[c]
        candidate += weighted[c]
        self.activation.forward(candidate, out=kept[c])
        return (kept[c] + kept[u] * (old - kept[c]),)

    def backward(
        self, gradient: State, state: State, weights: np.ndarray, kept: np.ndarray, deltas: np.ndarray
    ) -> State:
        (d_new,) = gradient
        (old,) = state
        r, u, c = self.order
        self.gate.backward(kept[u], d_new * (old - kept[c]), deltas[u])
        self.activation.backward(kept[c], d_new * (1 - kept[u]), deltas[c])
        deltas[3] = deltas[c] * kept[r] if self.reset_after else deltas[c]
        through_candidate = deltas[3] @ weights[c].T
        d_product = deltas[c] if self.reset_after else through_candidate
        self.gate.backward(kept[r], d_product * kept[3], deltas[r])
        d_old = through_candidate if self.reset_after else through_candidate * kept[r]
        return (d_old + d_new * kept[u] + deltas[r] @ weights[r].T + deltas[u] @ weights[u].T,)

    def recurrent_gradients(
        self, outputs: np.ndarray, kept: np.ndarray, deltas: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        r, u, c = self.order
        sums = deltas.sum(axis=1)
        weights = np.empty((3, outputs.shape[1], outputs.shape[1]), np.float32)
        weights[r], weights[u] = outputs.T @ deltas[r], outputs.T @ deltas[u]
        into_candidate = outputs if self.reset_after else kept[:, r].reshape(outputs.shape) * outputs
        weights[c] = into_candidate.T @ deltas[3]
        if not self.reset_after:
            return weights, sums[:3]
        biases = np.stack([sums[:3], sums[:3]], axis=1)
        biases[c, 1] = sums[3]
        return weights, biases
