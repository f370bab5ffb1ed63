"""Seeing every operator that a script runs, and the end of each optimiser step."""

import os
import weakref
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data.dataloader import _BaseDataLoaderIter

from gclsim.torch.recording.operators import Traits, kernel_of, tensors_among, traits_of
from gclsim.torch.recording.record import OPTIMIZER_STEP
from gclsim.torch.recording.recorder import StreamRecorder
from gclsim.torch.recording.streams import record_streams

__all__ = ["EnoughSteps", "Executor", "OperatorWatcher"]

Executor = Callable[[OpOverload, Traits, list[Tensor], tuple[Any, ...], dict[str, Any]], Any]
"""Runs an operator. It is given the tensors among the arguments, and then the arguments."""

_FAKE_MODE = torch._C._TorchDispatchModeKey.FAKE
_ITEM = torch.ops.aten._local_scalar_dense.default  # The host reads a number, and the device runs no kernel.
_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)


class EnoughSteps(BaseException):
    """Ends a script that has made the steps that were asked for. `except Exception` lets it through."""


class OperatorWatcher(TorchDispatchMode):
    """Runs each operator through an `Executor`, and tells the recorder how much work it was.

    It changes PyTorch for the rest of the process, so a rank makes one and runs its script inside it.
    """

    def __init__(self, recorder: StreamRecorder, execute: Executor, steps: int | None) -> None:
        super().__init__()
        self._recorder = recorder
        self._execute = execute
        self._steps_left = steps
        self._optimizer: Callable[[], torch.optim.Optimizer | None] = lambda: None
        """The first one to step, while it lives. With several, its steps are the job's."""
        self._optimizing = self._loading = self._is_forked = False
        record_streams(recorder)
        register_optimizer_step_pre_hook(self._before_step)
        register_optimizer_step_post_hook(self._after_step)
        loader: Any = _BaseDataLoaderIter
        loader.__next__ = self._as_loading(loader.__next__)
        os.register_at_fork(after_in_child=lambda: setattr(self, "_is_forked", True))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled here, and the guard against that would cost time in every call."""
        return False

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # DTensor tries each operator on fake tensors of the global shape, which is nobody's work.
        if self._is_forked or torch._C._get_dispatch_mode(_FAKE_MODE):
            return operator(*args, **kwargs)
        if any(kind.__torch_dispatch__ is not Tensor.__torch_dispatch__ for kind in types):
            return NotImplemented  # The subclass goes first, and we see what it does to its local tensors.
        traits = traits_of(operator)
        if traits.is_wrapper or traits.is_composite:
            with self:
                if traits.is_wrapper:
                    return operator.redispatch(_CPU, *args, **kwargs)
                return operator.decompose(*args, **kwargs)
        tensors = tensors_among((*args, *kwargs.values()))
        device = kwargs.get("device") or (tensors and tensors[0].device)
        if device and device.type == "meta":
            return operator(*args, **kwargs)
        result = self._execute(operator, traits, tensors, args, kwargs)
        if traits.touches_data and not self._loading:
            self._recorder.use(tensors)
            if operator is not _ITEM:
                self._recorder.compute(kernel_of(traits, args, kwargs, result), self._phase())
        return result

    def _phase(self) -> str:
        if self._optimizing:
            return "optimizer"
        return "backward" if torch._C._current_graph_task_id() >= 0 else "forward"

    def _before_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        self._optimizing = True
        if self._optimizer() is None:
            self._optimizer = weakref.ref(optimizer)

    def _after_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        self._optimizing = False
        if optimizer is not self._optimizer():
            return
        self._recorder.flush(self._recorder.main, OPTIMIZER_STEP)
        if self._steps_left is not None:
            self._steps_left -= 1
            if not self._steps_left:
                raise EnoughSteps

    def _as_loading(self, fetch: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """What a DataLoader does is the host's work, not the device's."""

        @wraps(fetch)
        def fetch_uncounted(iterator: Any) -> Any:
            outer, self._loading = self._loading, True
            try:
                return fetch(iterator)
            finally:
                self._loading = outer

        return fetch_uncounted
