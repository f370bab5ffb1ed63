"""A cell run over a whole sequence, forward and backward, on float32 arrays.

The forward pass saves [steps, arrays, batch, size]: for each step, the state that it started from and then
the arrays that the cell keeps. The backward pass reads those, and writes each step's deltas in the same form.
`title` names the call in errors.
"""

from collections.abc import Sequence

import numpy as np

from poplar_core import ApplicationRuntimeError
from poplibs_core.popnn.recurrent.cells import RecurrentCell, State

__all__ = ["backward_pass", "forward_pass", "weight_gradient_pass"]


def _running(lengths: np.ndarray | None, steps: int, title: str) -> list[np.ndarray | None]:
    """For each step that any sequence takes, a column that says which of them do, or None if all do."""
    if lengths is None:
        return [None] * steps
    limits = lengths.astype(np.int64).reshape(-1, 1)
    if ((limits < 0) | (limits > steps)).any():
        raise ApplicationRuntimeError(
            f"{title}: var_time_steps holds {limits.ravel().tolist()}; the most is {steps}"
        )
    return [None if (step < limits).all() else step < limits for step in range(limits.max(initial=0))]


def _where(running: np.ndarray | None, new: State, old: State) -> State:
    """The new state of the sequences that are running, and the old state of those that have ended."""
    return new if running is None else tuple(np.where(running, *pair) for pair in zip(new, old, strict=True))


def forward_pass(
    cell: RecurrentCell,
    title: str,
    *,
    x: np.ndarray,
    weights: Sequence[np.ndarray],
    state: State,
    lengths: np.ndarray | None = None,
    output: np.ndarray,
    rest_of_last_state: Sequence[np.ndarray],
    saved: np.ndarray | None = None,
) -> None:
    """`output` takes every step's output if it has an axis of steps, and otherwise the last step's."""
    steps, batch, input_size = x.shape
    input_weights, output_weights, biases = weights
    state_shape = state[0].shape
    is_full_sequence = output.ndim == 3
    running = _running(lengths, steps, title)
    weighted = (x.reshape(steps * batch, input_size) @ input_weights).reshape(cell.gates, steps, *state_shape)
    kept = np.empty((cell.kept, *state_shape), np.float32)
    for step, alive in enumerate(running):
        if saved is not None:
            for place, part in enumerate(state):
                saved[step, place] = part
            kept = saved[step, cell.states :]
        new = cell.forward(weighted[:, step], state, output_weights, biases, kept)
        state = _where(alive, new, state)
        if is_full_sequence:
            output[step] = new[0] if alive is None else np.where(alive, new[0], 0)
    if saved is not None:
        saved[len(running) :] = 0
    if is_full_sequence:
        output[len(running) :] = 0
    else:
        output[...] = state[0]
    for out, last in zip(rest_of_last_state, state[1:], strict=True):
        out[...] = last


def backward_pass(
    cell: RecurrentCell,
    title: str,
    *,
    saved: np.ndarray,
    weights: Sequence[np.ndarray],
    output_grad: np.ndarray,
    last_output_grad: np.ndarray | None = None,
    last_cell_grad: np.ndarray | None = None,
    lengths: np.ndarray | None = None,
    deltas: np.ndarray,
    state_grad: Sequence[np.ndarray],
    input_grad: np.ndarray | None = None,
) -> None:
    """Fill `deltas`, the initial state's gradient and, if it is given, the input's gradient."""
    input_weights, output_weights = weights
    is_full_sequence = output_grad.ndim == 3
    running = _running(lengths, len(saved), title)
    last_grad = np.zeros((cell.states, *state_grad[0].shape), np.float32)
    for place, part in enumerate([last_output_grad, last_cell_grad]):
        if part is not None:
            last_grad[place] = part
    if not is_full_sequence:
        last_grad[0] += output_grad
    grad = tuple(last_grad)
    deltas[len(running) :] = 0
    for step, alive in reversed(list(enumerate(running))):
        incoming = (grad[0] + output_grad[step], *grad[1:]) if is_full_sequence else grad
        state = tuple(saved[step, : cell.states])
        kept = saved[step, cell.states :]
        grad = _where(alive, cell.backward(incoming, state, output_weights, kept, deltas[step]), grad)
        if alive is not None:
            np.copyto(deltas[step], 0, where=~alive)
    for out, first in zip(state_grad, grad, strict=True):
        out[...] = first
    if input_grad is not None:
        input_grad[...] = np.tensordot(deltas[:, : cell.gates], input_weights, ((1, 3), (0, 2)))


def weight_gradient_pass(
    cell: RecurrentCell,
    *,
    saved: np.ndarray,
    deltas: np.ndarray,
    x: np.ndarray,
    weight_grads: Sequence[np.ndarray],
) -> None:
    """Every step of every sequence is one row of the same few matrix products."""
    steps, arrays, batch, size = deltas.shape
    rows = steps * batch
    deltas = deltas.swapaxes(0, 1).reshape(arrays, rows, size)
    old_outputs = saved[:, 0].reshape(rows, size)
    of_input_weights, of_output_weights, of_biases = weight_grads
    np.matmul(x.reshape(rows, x.shape[2]).T, deltas[: cell.gates], out=of_input_weights)
    kept = saved[:, cell.states :]
    of_output_weights[...], of_biases[...] = cell.recurrent_gradients(old_outputs, kept, deltas)
