"""Layer, group, instance and batch norm, which differ only in which activations share their statistics."""

from collections.abc import Sequence as Many
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from poplar_core import Graph, Sequence, Tensor, Type
from poplar_core.debug import Context
from poplar_core.engine.replica import Replica
from poplar_core.options import Option, Options, boolean
from poplar_core.overloads import alternative, is_a, optional_argument
from poplibs_core.poputil.call import FLOATS, Call
from poplibs_core.poputil.estimate import sweep

__all__ = ["OPTIONS", "Norm"]

OPTIONS = {"groupNormStridedChannelGrouping": Option(boolean, True)}


@dataclass(frozen=True)
class _NormGroups:
    """Activations [batch, channels, ...] seen as [batch, outer channels, groups, inner channels, field]."""

    call: Call
    acts: Tensor
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    """Those that statistics are taken over."""

    @property
    def count(self) -> int:
        return prod(self.shape[d] for d in self.axes)

    @property
    def statistics_shape(self) -> list[int]:
        return [1 if d in self.axes else size for d, size in enumerate(self.shape)]

    def like_acts(self, argument: str, t: Tensor) -> Tensor:
        return self.call.tensor(argument, t, [self.acts.type], shape=self.acts.shape).reshape(self.shape)

    def statistic(self, argument: str, t: Tensor) -> Tensor:
        shape = self.statistics_shape
        return self.call.tensor(argument, t, FLOATS, shape=[prod(shape)]).reshape(shape)

    def parameter(self, argument: str, t: Tensor) -> Tensor:
        return self.call.tensor(argument, t, FLOATS, shape=self.acts.shape[1:2]).reshape(
            1, *self.shape[1:4], 1
        )

    def output(self) -> Tensor:
        return self.call.output(self.acts.type, self.acts.shape, [self.acts])

    def correction(self, unbiased: bool) -> float:
        if unbiased and self.count == 1:
            raise self.call.error(
                "unbiased_var_estimate", f"needs two values or more in a group of {self.acts}"
            )
        return self.count / (self.count - 1) if unbiased else 1.0


def _is_number(rest: Many[Any]) -> bool:
    return isinstance(rest[0], int | np.integer) and not isinstance(rest[0], bool)


@dataclass(frozen=True)
class Norm:
    """The calls of one kind of norm: "layer", "group", "instance" or "batch".

    Activations are [batch, channels, ...]. The first three kinds divide each sample's channels into groups,
    and take statistics over each group: layer norm has one group, and instance norm has one for each channel.
    Batch norm takes them over each channel of the whole batch.
    """

    kind: str

    def _grouping(
        self, call: Call, acts: Tensor, options: Options, groups: Any = None, statistic: Tensor | None = None
    ) -> _NormGroups:
        """Group norm is given its number of groups, or else finds it from the size of a statistic."""
        strided = call.options(OPTIONS, options)["groupNormStridedChannelGrouping"]
        channels = call.channels("acts", acts, FLOATS)
        batch, _, *field = acts.shape
        if self.kind != "group":
            if groups is not None:
                raise call.error("num_groups", "is for group norm alone")
            groups = 1 if self.kind == "layer" else channels
        else:
            argument = "num_groups" if statistic is None else "the number of groups in inv_std_dev"
            if statistic is not None:
                groups = call.tensor("inv_std_dev", statistic).size // batch if batch else 1
            if not _is_number([groups]) or groups < 1 or channels % groups:
                raise call.error(argument, f"is {groups!r}; it must divide the {channels} channels of {acts}")
        each = channels // groups if groups else 1
        shape = (batch, *((each, groups, 1) if strided else (1, groups, each)), prod(field))
        return _NormGroups(call, acts, shape, (0, 1, 3, 4) if self.kind == "batch" else (1, 3, 4))

    @optional_argument(5, "num_groups", _is_number)
    def statistics(
        self,
        graph: Graph,
        acts: Tensor,
        eps: float,
        prog: Sequence,
        unbiased_var_estimate: bool = False,
        stable_algo: bool = False,
        partials_type: Any = Type.FLOAT,
        debug_context: Context = None,
        options: Options = None,
        *,
        num_groups: int | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The mean and the spread of each group of activations, which are [batch, channels, ...].

        Parameters
        ----------
        eps
            Added to the variance, to keep the result finite.
        unbiased_var_estimate
            Whether c below is N / (N - 1), or 1.
        stable_algo
            Subtract the mean first. Otherwise the variance is E[x^2] - mean^2, which loses digits when the
            mean is large.
        num_groups
            For group norm alone. It may also come straight after `prog`.

        Returns
        -------
        The mean, and 1 / sqrt((variance + eps) * c). Each is [batch * groups], or [channels] for batch norm.
        """
        call = Call(graph, f"popnn.{self.kind}_norm_statistics", debug_context)
        grouping = self._grouping(call, acts, options, num_groups)
        eps = call.number("eps", eps, low=0)
        call.element_type("partials_type", partials_type, [Type.FLOAT, Type.HALF])
        axes = grouping.axes
        count = grouping.count
        correction = grouping.correction(unbiased_var_estimate)
        mean, inv_std_dev = (call.output(acts.type, [prod(grouping.statistics_shape)]) for _ in range(2))

        def kernel(_: Replica, x: np.ndarray, mean: np.ndarray, out: np.ndarray) -> None:
            np.divide(x.sum(axes, keepdims=True), max(count, 1), out=mean)
            variance = np.square(x - mean if stable_algo else x).sum(axes, keepdims=True) / max(count, 1)
            if not stable_algo:
                variance = np.maximum(variance - mean * mean, 0)
            np.reciprocal(np.sqrt((variance + eps) * correction), out=out)

        x = acts.reshape(grouping.shape)
        outputs = [t.reshape(grouping.statistics_shape) for t in (mean, inv_std_dev)]
        call.add(prog, kernel, [x], outputs, sweep(x, [], outputs, 3 if stable_algo else 2))
        return mean, inv_std_dev

    @staticmethod
    def _whiten(
        grouping: _NormGroups, mean: Tensor, inv_std_dev: Tensor, parameters: list[Tensor], prog: Sequence
    ) -> list[Tensor]:
        """The whitened activations and, given gamma and beta, the normalised ones."""

        def whiten(
            _: Replica, x: np.ndarray, mean: np.ndarray, inv_std_dev: np.ndarray, *rest: np.ndarray
        ) -> None:
            whitened = np.subtract(x, mean, out=rest[-1])
            whitened *= inv_std_dev
            if len(rest) > 1:
                gamma, beta, normalised, _whitened = rest
                np.add(np.multiply(whitened, gamma, out=normalised), beta, out=normalised)

        statistics = [grouping.statistic("mean", mean), grouping.statistic("inv_std_dev", inv_std_dev)]
        inputs = [grouping.acts.reshape(grouping.shape), *statistics, *parameters]
        results = [grouping.output() for _ in range(2 if parameters else 1)]
        outputs = [result.reshape(grouping.shape) for result in results]
        grouping.call.add(prog, whiten, inputs, outputs, sweep(outputs[0], inputs, cycles=len(inputs) - 1))
        return results

    def whiten(
        self,
        graph: Graph,
        acts: Tensor,
        mean: Tensor,
        inv_std_dev: Tensor,
        prog: Sequence,
        debug_context: Context = None,
        options: Options = None,
    ) -> Tensor:
        """(acts - mean) * inv_std_dev, as a new tensor. The norm's `statistics` call gives the last two."""
        call = Call(graph, f"popnn.{self.kind}_norm_whiten", debug_context)
        grouping = self._grouping(call, acts, options, statistic=inv_std_dev)
        return self._whiten(grouping, mean, inv_std_dev, [], prog)[0]

    def normalise(
        self,
        graph: Graph,
        acts: Tensor,
        gamma: Tensor,
        beta: Tensor,
        mean: Tensor,
        inv_std_dev: Tensor,
        prog: Sequence,
        debug_context: Context = None,
        options: Options = None,
    ) -> tuple[Tensor, Tensor]:
        """Whiten the activations, and then scale and shift each channel.

        Parameters
        ----------
        gamma, beta
            The scale and the shift, with an element for each channel.
        mean, inv_std_dev
            What the same norm's `statistics` call gave.

        Returns
        -------
        whitened * gamma + beta, and the whitened activations, which the backward pass takes.

        Examples
        --------
        >>> from poplibs_core import Sandbox, popnn
        >>> box = Sandbox()
        >>> x, gamma, beta = box.variable([[1.0, 5.0]]), box.variable([2.0, 2.0]), box.variable([0.0, 1.0])
        >>> mean, inv_std_dev = popnn.layer_norm_statistics(box.graph, x, 0, box.prog)
        >>> y, whitened = popnn.layer_normalise(box.graph, x, gamma, beta, mean, inv_std_dev, box.prog)
        >>> box.read(whitened).tolist(), box.read(y).tolist()
        ([[-1.0, 1.0]], [[-2.0, 3.0]])
        """
        call = Call(graph, f"popnn.{self.kind}_normalise", debug_context)
        grouping = self._grouping(call, acts, options, statistic=inv_std_dev)
        parameters = [grouping.parameter("gamma", gamma), grouping.parameter("beta", beta)]
        normalised, whitened = self._whiten(grouping, mean, inv_std_dev, parameters, prog)
        return normalised, whitened

    def _param_gradients_from_acts(
        self,
        graph: Graph,
        acts: Tensor,
        grads_in: Tensor,
        mean: Tensor,
        inv_std_dev: Tensor,
        prog: Sequence,
        partials_type: Any = Type.FLOAT,
        debug_context: Context = None,
        options: Options = None,
    ) -> tuple[Tensor, Tensor]:
        whitened = self.whiten(graph, acts, mean, inv_std_dev, prog, debug_context, options)
        return self.param_gradients(graph, whitened, grads_in, prog, partials_type, debug_context, options)

    @alternative(4, is_a(Tensor), _param_gradients_from_acts, keyword="mean")
    def param_gradients(
        self,
        graph: Graph,
        acts_whitened: Tensor,
        grads_in: Tensor,
        prog: Sequence,
        partials_type: Any = Type.FLOAT,
        debug_context: Context = None,
        options: Options = None,
    ) -> tuple[Tensor, Tensor]:
        """The gradients of gamma and of beta, given `grads_in`, the gradient of the norm's output.

        `acts, grads_in, mean, inv_std_dev` may take the place of `acts_whitened, grads_in`.
        """
        call = Call(graph, f"popnn.{self.kind}_norm_param_gradients", debug_context)
        call.element_type("partials_type", partials_type, [Type.FLOAT, Type.HALF])
        grouping = Norm("batch")._grouping(call, acts_whitened, options)  # Every kind sums by channel.
        axes = grouping.axes

        def kernel(
            _: Replica, whitened: np.ndarray, grads: np.ndarray, gamma: np.ndarray, beta: np.ndarray
        ) -> None:
            np.sum(whitened * grads, axes, out=gamma, keepdims=True)
            np.sum(grads, axes, out=beta, keepdims=True)

        inputs = [acts_whitened.reshape(grouping.shape), grouping.like_acts("grads_in", grads_in)]
        gamma, beta = (call.output(acts_whitened.type, acts_whitened.shape[1:2]) for _ in range(2))
        outputs = [grouping.parameter("gamma", gamma), grouping.parameter("beta", beta)]
        call.add(prog, kernel, inputs, outputs, sweep(inputs[0], inputs, outputs, 3))
        return gamma, beta

    def _gradients_from_acts(
        self,
        graph: Graph,
        acts: Tensor,
        grads_in: Tensor,
        mean: Tensor,
        inv_std_dev: Tensor,
        gamma: Tensor,
        prog: Sequence,
        partials_type: Any = Type.FLOAT,
        debug_context: Context = None,
        options: Options = None,
        **keywords: Any,
    ) -> Tensor:
        whitened = self.whiten(graph, acts, mean, inv_std_dev, prog, debug_context, options)
        return self.gradients(
            graph,
            whitened,
            grads_in,
            inv_std_dev,
            gamma,
            prog,
            partials_type,
            debug_context,
            options,
            **keywords,
        )

    @alternative(6, is_a(Tensor), _gradients_from_acts, keyword="mean")
    def gradients(
        self,
        graph: Graph,
        acts_whitened: Tensor,
        grads_in: Tensor,
        inv_std_dev: Tensor,
        gamma: Tensor,
        prog: Sequence,
        partials_type: Any = Type.FLOAT,
        debug_context: Context = None,
        options: Options = None,
        *,
        unbiased_var_estimate: bool = False,
    ) -> Tensor:
        """The gradient of the activations, given `grads_in`, the gradient of the norm's output.

        Give `unbiased_var_estimate` as it was given for the statistics.
        `acts, grads_in, mean` may take the place of `acts_whitened, grads_in`.
        """
        call = Call(graph, f"popnn.{self.kind}_norm_gradients", debug_context)
        call.element_type("partials_type", partials_type, [Type.FLOAT, Type.HALF])
        grouping = self._grouping(call, acts_whitened, options, statistic=inv_std_dev)
        axes = grouping.axes
        count = max(grouping.count, 1)
        correction = grouping.correction(unbiased_var_estimate)

        def kernel(_: Replica, *arrays: np.ndarray) -> None:
            whitened, grads, inv_std_dev, gamma, out = arrays
            np.multiply(grads, gamma, out=out)
            scratch = out * whitened
            along = scratch.sum(axes, keepdims=True) * (correction / count)
            out -= out.sum(axes, keepdims=True) / count
            out -= np.multiply(whitened, along, out=scratch)
            out *= inv_std_dev

        statistic = grouping.statistic("inv_std_dev", inv_std_dev)
        result = grouping.output()
        inputs = [acts_whitened.reshape(grouping.shape), grouping.like_acts("grads_in", grads_in)]
        inputs += [statistic, grouping.parameter("gamma", gamma)]
        out = result.reshape(grouping.shape)
        call.add(prog, kernel, inputs, [out], sweep(out, inputs, [statistic, statistic], 8))
        return result
