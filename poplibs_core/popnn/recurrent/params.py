"""The sizes and the weights of a recurrent layer, which are alike for LSTMs and GRUs."""

from collections.abc import Iterator
from collections.abc import Sequence as Many
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Self

from gclsim_core.names import suggestion
from poplar_core import Tensor
from poplibs_core.popnn.non_linearity import NonLinearityType

__all__ = ["RecurrentParams", "RecurrentWeights"]


@dataclass
class RecurrentParams:
    """What a recurrent layer computes.

    The parameters that follow `recurrent_activation` are keywords. As in PopLibs, they can also be set
    afterwards, as attributes.

    Parameters
    ----------
    time_steps
        The length of the sequence.
    layer_sizes
        The size of the input and of the output, at each step.
    activation, recurrent_activation
        The activation function of the candidate, and that of the gates.
    var_time_steps
        A tensor of one integer, or of one for each sequence: how many of the steps to take when the
        program runs. It may also come straight after `time_steps`.
    output_full_sequence
        Whether the result is every step's output, or only the last.
    calc_input_gradients
        Whether the backward pass may be asked for the input's gradient.
    cell_order
        The gates, in the order in which they lie in the weights. Empty means the default order.
    """

    data_type: Any
    batch_size: int
    time_steps: int
    layer_sizes: Many[int]
    activation: NonLinearityType | str = NonLinearityType.TANH
    recurrent_activation: NonLinearityType | str = NonLinearityType.SIGMOID
    _: KW_ONLY
    var_time_steps: Tensor | None = None
    output_full_sequence: bool = True
    calc_input_gradients: bool = True
    cell_order: Many[int] = ()

    def __setattr__(self, name: str, value: Any) -> None:
        """A misspelt name would otherwise become a new attribute, and change nothing."""
        if name not in (known := [field.name for field in fields(self)]):
            raise AttributeError(
                f"{type(self).__name__} has no {name!r}; {suggestion(name, known, 'attributes')}"
            )
        super().__setattr__(name, value)

    @property
    def rnn(self) -> Self:
        """PopLibs keeps the sizes in a member of this name."""
        return self

    @property
    def max_time_steps(self) -> int:
        return self.time_steps


@dataclass
class RecurrentWeights:
    """A layer's weights or their gradients. Made with no arguments, it is for a backward pass to fill."""

    input_weights: Any = None
    """[gates, input size, output size]."""
    output_weights: Any = None
    """[gates, output size, output size]."""
    biases: Any = None
    """[gates, output size]; for a GRU with `reset_after`, [gates, 2, output size]."""

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.input_weights, self.output_weights, self.biases))
