"""Losses and accuracy for classifiers."""

from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np

from poplar_core import ApplicationRuntimeError, Graph, Sequence, Tensor, Type
from poplar_core.debug import Context
from poplar_core.engine.replica import Replica
from poplar_core.numbers import widen
from poplar_core.overloads import alternative, is_a, optional_argument
from poplibs_core.popops.encoding import MASKED_LABEL_CODE, row_labels
from poplibs_core.popops.sorting import TopKParams, choose_top_k
from poplibs_core.poputil.call import FLOATS, NUMBERS, Call
from poplibs_core.poputil.estimate import sweep

__all__ = [
    "CROSS_ENTROPY_LOSS",
    "SUM_SQUARED_LOSS",
    "LossType",
    "arg_max",
    "arg_min",
    "calc_accuracy",
    "calc_loss",
    "max_and_arg_max",
    "min_and_arg_min",
    "top_k",
]


class LossType(Enum):
    SUM_SQUARED_LOSS = "sum_squared"
    CROSS_ENTROPY_LOSS = "cross_entropy"


SUM_SQUARED_LOSS, CROSS_ENTROPY_LOSS = LossType


def _scores(call: Call, argument: str, scores: Tensor, types: tuple[Type, ...]) -> None:
    if not call.tensor(argument, scores, types, rank=2).shape[1]:
        raise call.error(argument, f"is {scores}; it needs at least one class")


def _labels(call: Call, model_outputs: Tensor, expected: Tensor) -> Tensor:
    _scores(call, "model_outputs", model_outputs, FLOATS)
    return row_labels(call, "expected", expected, model_outputs)


def _masked(title: str, labels: np.ndarray, classes: int) -> np.ndarray | None:
    """Which samples are masked out, if any are."""
    if labels.max(initial=0) < classes:
        return None
    masked = labels == MASKED_LABEL_CODE
    if (bad := labels[(labels >= classes) & ~masked]).size:
        raise ApplicationRuntimeError(
            f"{title}: expected holds the label {bad.view(np.int32)[0]}, but there are {classes} classes; "
            "mask a sample out with MASKED_LABEL_CODE"
        )
    return masked


def _scaled_loss(
    graph: Graph,
    model_outputs: Tensor,
    expected: Tensor,
    loss: Tensor,
    deltas: Tensor,
    deltas_scale: Tensor,
    model_output_scaling: Tensor,
    *rest: Any,
    **keywords: Any,
) -> Sequence:
    keywords.update(deltas_scale=deltas_scale, model_output_scaling=model_output_scaling)
    return calc_loss(graph, model_outputs, expected, loss, deltas, *rest, **keywords)


@alternative(6, is_a(Tensor), _scaled_loss)
@optional_argument(5, "num_correct", is_a(Tensor))
def calc_loss(
    graph: Graph,
    model_outputs: Tensor,
    expected: Tensor,
    loss: Tensor,
    deltas: Tensor,
    loss_type: LossType | str,
    debug_context: Context = None,
    *,
    deltas_scale: Tensor | None = None,
    model_output_scaling: Tensor | None = None,
    num_correct: Tensor | None = None,
) -> Sequence:
    """A program that writes each sample's loss, and deltas = outputs - one-hot labels.

    The two scales, and then `num_correct`, may also come straight after `deltas`.

    Parameters
    ----------
    model_outputs
        [batch, classes]. For cross entropy they are probabilities, and the deltas are the gradient at the
        input of the softmax that gave them.
    expected
        [batch] labels. MASKED_LABEL_CODE leaves a sample out.
    loss, deltas
        Where the results go: [batch], and [batch, classes].
    loss_type
        "cross_entropy", or "sum_squared", which is half of the sum of the squared deltas.
    deltas_scale
        For cross entropy, a scalar that multiplies the deltas, to keep small ones within HALF's range.
    model_output_scaling
        For cross entropy, the scalar that the probabilities have been multiplied by, as SOFTMAX_SCALED does.
    num_correct
        A counter that the program adds to, as `calc_accuracy` does.

    Raises
    ------
    ApplicationRuntimeError
        When the program runs, if a label is not a class.

    Examples
    --------
    >>> from poplibs_core import Sandbox, popnn
    >>> box = Sandbox()
    >>> probabilities, labels = box.variable([[0.25, 0.75]]), box.variable([0], "unsigned int")
    >>> loss, deltas = box.variable([0.0]), box.variable([[0.0, 0.0]])
    >>> box.prog.add(popnn.calc_loss(box.graph, probabilities, labels, loss, deltas, "cross_entropy"))
    >>> box.read(loss), box.read(deltas).tolist()
    (array([1.386...], dtype=float32), [[-0.75, 0.75]])
    """
    call = Call(graph, "popnn.calc_loss", debug_context)
    prog = Sequence()
    labels = _labels(call, model_outputs, expected)
    title = call.title
    call.tensor("loss", loss, FLOATS, shape=labels.shape, written=True)
    call.tensor("deltas", deltas, [model_outputs.type], shape=model_outputs.shape, written=True)
    squared = call.member("loss_type", LossType, loss_type) is LossType.SUM_SQUARED_LOSS
    eps = 2.0**-24 if model_outputs.type is Type.HALF else 2.0**-126  # Keeps the logarithm finite.
    given = {"deltas_scale": deltas_scale, "model_output_scaling": model_output_scaling}
    scales = []
    if not squared and any(scale is not None for scale in given.values()):
        scales = [call.scalar(name, 1 if scale is None else scale, FLOATS) for name, scale in given.items()]

    def kernel(_: Replica, p: np.ndarray, labels: np.ndarray, *rest: np.ndarray) -> None:
        *scales, loss, deltas = rest
        deltas_scale, certainty = scales or (1, 1)
        masked = _masked(title, labels, p.shape[1])
        hot = np.arange(len(p)), labels if masked is None else np.where(masked, 0, labels)
        likelihood = p[hot]
        deltas[...] = p
        deltas[hot] = likelihood - certainty
        loss[...] = 0.5 * np.vecdot(deltas, deltas) if squared else -np.log(likelihood + eps)
        if scales:
            deltas *= deltas_scale / certainty
            loss += np.log(certainty)
        if masked is not None:
            loss[masked] = deltas[masked] = 0

    if num_correct is not None:
        prog.add(calc_accuracy(graph, model_outputs, expected, num_correct, debug_context))
    cost = sweep(model_outputs, [labels[:, None]], [deltas, loss[:, None]], cycles=4)
    call.add(prog, kernel, [model_outputs, labels, *scales], [loss, deltas], cost)
    return prog


def calc_accuracy(
    graph: Graph, model_outputs: Tensor, expected: Tensor, num_correct: Tensor, debug_context: Context = None
) -> Sequence:
    """A program that counts the samples whose largest output is at their label.

    Parameters
    ----------
    model_outputs, expected
        [batch, classes] scores, and [batch] labels. MASKED_LABEL_CODE leaves a sample out.
    num_correct
        A tensor of one integer. The count is added to it, so it needs setting to zero first.
    """
    call = Call(graph, "popnn.calc_accuracy", debug_context)
    prog = Sequence()
    labels = _labels(call, model_outputs, expected)
    title = call.title
    call.tensor("num_correct", num_correct, written=True)
    total = call.scalar("num_correct", num_correct, [Type.UNSIGNED_INT, Type.INT])

    def kernel(_: Replica, scores: np.ndarray, labels: np.ndarray, total: np.ndarray) -> None:
        _masked(title, labels, scores.shape[1])
        total += int(np.count_nonzero(scores.argmax(axis=1) == labels))

    cost = sweep(model_outputs, [], [labels[:, None]], cycles=6)
    call.add(prog, kernel, [model_outputs, labels], [total], cost, updates=True)
    return prog


def _extreme(
    call: Call, find: Callable[..., np.ndarray], input: Tensor, prog: Sequence, *, with_values: bool = False
) -> list[Tensor]:
    """The column that `find` chooses in each row and then, if asked for, the value there."""
    _scores(call, "input", input, NUMBERS)
    types = [Type.UNSIGNED_INT, input.type] if with_values else [Type.UNSIGNED_INT]
    outputs = [call.output(type, input.shape[:1]) for type in types]

    def kernel(_: Replica, scores: np.ndarray, columns: np.ndarray, *values: np.ndarray) -> None:
        columns[...] = chosen = find(widen(scores), axis=1)
        for out in values:
            out[...] = scores[np.arange(len(scores)), chosen]

    cost = sweep(input, [], [out[:, None] for out in outputs], cycles=6)
    call.add(prog, kernel, [input], outputs, cost, raw=True)
    return outputs


def arg_max(graph: Graph, input: Tensor, prog: Sequence, debug_context: Context = None) -> Tensor:
    """The column of each row's largest value: the first, if several tie."""
    return _extreme(Call(graph, "popnn.arg_max", debug_context), np.argmax, input, prog)[0]


def arg_min(graph: Graph, input: Tensor, prog: Sequence, debug_context: Context = None) -> Tensor:
    """The column of each row's smallest value: the first, if several tie."""
    return _extreme(Call(graph, "popnn.arg_min", debug_context), np.argmin, input, prog)[0]


def max_and_arg_max(
    graph: Graph, input: Tensor, prog: Sequence, debug_context: Context = None
) -> tuple[Tensor, Tensor]:
    """Each row's largest value, and its column."""
    call = Call(graph, "popnn.max_and_arg_max", debug_context)
    columns, values = _extreme(call, np.argmax, input, prog, with_values=True)
    return values, columns


def min_and_arg_min(
    graph: Graph, input: Tensor, prog: Sequence, debug_context: Context = None
) -> tuple[Tensor, Tensor]:
    """Each row's smallest value, and its column."""
    call = Call(graph, "popnn.min_and_arg_min", debug_context)
    columns, values = _extreme(call, np.argmin, input, prog, with_values=True)
    return values, columns


def top_k(
    graph: Graph,
    input: Tensor,
    indices: list[Tensor],
    k: int,
    sort: bool,
    prog: Sequence,
    debug_context: Context = None,
) -> Tensor:
    """The k largest of each row, the largest first. The list `indices` is given a tensor of their columns."""
    call = Call(graph, "popnn.top_k", debug_context)
    _scores(call, "input", input, NUMBERS)
    values, columns = choose_top_k(call, prog, input, TopKParams(k), None, Type.UNSIGNED_INT)
    call.hand_back("indices", indices, columns)
    return values
