"""Running a prepared call's moves on arrays in this process, into new outputs or into the caller's."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gcl.calls import operands
from gcl.planning.prepared import Prepared
from gclsim_core.errors import InputError

__all__ = ["Arrays", "ReplicaInputs", "perform", "replica_inputs"]

Arrays = Sequence[ArrayLike] | np.ndarray


class ReplicaInputs(NamedTuple):
    """What all the replicas give to one call. Every replica has the same shapes and types."""

    tensors: list[list[np.ndarray]]
    """For each replica, its tensors."""
    as_lists: bool
    """Whether each replica gave a list of arrays, and so gets a list back."""


def replica_inputs(arrays: Arrays) -> ReplicaInputs:
    """Check the arrays as a user gives them, and put them into one form."""
    if not _length(arrays):
        raise InputError("arrays is a list with an array for each replica, or an array with a row for each")
    if isinstance(arrays, np.ndarray) and arrays.dtype != object:
        whole = operands.as_array(arrays)
        return ReplicaInputs([[whole[replica, ...]] for replica in range(len(whole))], as_lists=False)
    rows = list(map(operands.tensors_of, arrays))
    expected = [(each.dtype, each.shape) for each in rows[0]]
    for replica, row in enumerate(rows):
        if [(each.dtype, each.shape) for each in row] != expected:
            raise InputError(
                f"replica {replica} has {_described(row)} but replica 0 has {_described(rows[0])}; "
                "every replica must have the same shapes and types"
            )
    return ReplicaInputs(rows, as_lists=operands.is_list_form(arrays[0]))


def perform(prepared: Prepared, inputs: ReplicaInputs, out: Any = None) -> Any:
    """The outputs of a call by replica, from inputs of the shapes and types that it was prepared for."""
    if out is None:
        return _fill_new(prepared, inputs)
    _fill_given(prepared, inputs.tensors, out)
    return out


def _fill_new(prepared: Prepared, inputs: ReplicaInputs) -> Any:
    """Each tensor's results are the rows of one allocation."""
    call = prepared.timing.call
    rows, as_lists = inputs
    getters = call.getters
    blocks = [
        np.empty((len(getters), *shape), tensor.dtype)
        for shape, tensor in zip(call.output_shapes, rows[0], strict=True)
    ]
    for index, (move, block) in enumerate(zip(prepared.operation.moves, blocks, strict=True)):
        flat = dict(zip(getters, block.reshape(len(getters), prod(block.shape[1:])), strict=True))
        move.perform([row[index].ravel() for row in rows], [flat.get(each) for each in range(len(rows))])
    if len(getters) == len(rows) and not as_lists:
        return blocks[0]
    outputs: list[Any] = [None] * len(rows)
    for place, replica in enumerate(getters):
        results = [block[place, ...] for block in blocks]
        outputs[replica] = results if as_lists else results[0]
    return outputs


def _fill_given(prepared: Prepared, rows: list[list[np.ndarray]], out: Any) -> None:
    """The destination of a replica that gets nothing is left alone, and may be None."""
    call, tensors = prepared.timing.call, rows[0]
    if _length(out) != len(rows):
        raise InputError(f"out must hold a destination for each of the {len(rows)} replicas")
    results = [np.empty(0, each.dtype) for row in rows for each in row]
    for replica in call.getters:
        given = out[replica, ...] if isinstance(out, np.ndarray) else out[replica]
        first = replica * len(tensors)
        results[first : first + len(tensors)] = operands.destinations_of(given, tensors, call.output_shapes)
    inputs = [each.ravel() for row in rows for each in row]

    def move_all(outputs: list[np.ndarray]) -> None:
        for index, move in enumerate(prepared.operation.moves):
            move.perform(inputs[index :: len(tensors)], outputs[index :: len(tensors)])

    operands.fill(results, call, inputs, move_all)


def _length(arrays: Any) -> int:
    return len(arrays) if isinstance(arrays, Sequence) or np.ndim(arrays) else 0


def _described(tensors: list[np.ndarray]) -> str:
    return ", ".join(f"{each.dtype}{list(each.shape)}" for each in tensors)
