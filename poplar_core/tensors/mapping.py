"""The tile mapping of every variable in a graph, read and written through views."""

import numpy as np

from poplar_core.errors import PoplarError
from poplar_core.tensors.bases import Joined, Variable
from poplar_core.tensors.layout import UNMAPPED, TileLayout
from poplar_core.tensors.tensor import Tensor
from poplar_core.tensors.windows import Window, dense

__all__ = ["TileMappings"]


def _inverse(window: Window) -> Window:
    """For a window that meets every element once: where in the window each element comes."""
    dims = window.merged()
    steps = dense(tuple(size for size, _ in dims)).strides
    order = sorted(range(len(dims)), key=lambda d: -abs(dims[d][1]))
    return Window(
        sum((size - 1) * step for (size, stride), step in zip(dims, steps, strict=True) if stride < 0),
        tuple(dims[d][0] for d in order),
        tuple(steps[d] if dims[d][1] > 0 else -steps[d] for d in order),
    )


class TileMappings:
    """The layout of each variable. A stroke is a mapping of part of one, as `TileLayout.painted` takes."""

    def __init__(self) -> None:
        self._layouts: dict[Variable, TileLayout] = {}
        # Slices are mapped one at a time by the thousand, so they wait here and are applied together.
        self._strokes: dict[Variable, list[tuple[np.ndarray, ...]]] = {}
        # The slice that was last put on one tile is often used next, and that need not apply them all.
        self._last_mapped: dict[Variable, tuple[Window, TileLayout]] = {}
        self._joins: dict[tuple[int, tuple[TileLayout, ...]], TileLayout] = {}

    @property
    def variables(self) -> list[Variable]:
        return list(self._layouts)

    def __len__(self) -> int:
        return len(self._layouts)

    def add(self, variable: Variable) -> None:
        self._layouts[variable] = TileLayout.on_tile(variable.size, UNMAPPED)

    def of_variable(self, variable: Variable) -> TileLayout:
        if variable in self._strokes:
            self._layouts[variable] = self._layouts[variable].painted(self._strokes.pop(variable))
        return self._stored(variable)

    def _stored(self, variable: Variable) -> TileLayout:
        if variable not in self._layouts:
            raise PoplarError(f"tensor '{variable.name}' belongs to another graph")
        return self._layouts[variable]

    def get(self, tensor: Tensor) -> TileLayout:
        base = tensor.base
        if isinstance(base, Variable):
            if (last := self._last_mapped.get(base)) and last[0] == tensor.window:
                return last[1]
            return self.of_variable(base).view(tensor.window)
        key = base.rows, tuple(self.get(part) for part in base.parts)
        if key not in self._joins:
            self._joins[key] = TileLayout.join(key[1], base.rows)
        return self._joins[key].view(tensor.window)

    def set(self, tensor: Tensor, layout: TileLayout) -> None:
        """Elements that the layout leaves unmapped keep the tiles that they have."""
        base, window = tensor.base, tensor.window
        if not tensor.size:
            return
        whole = tensor.size == base.size == window.distinct()
        if whole and not window.is_contiguous():
            layout = layout.view(_inverse(window))
            window = dense((base.size,))
        if isinstance(base, Joined):
            if not whole:
                layout = TileLayout.on_tile(base.size, UNMAPPED).painted([layout.placed(window)])
            for part, left, right in base.columns():
                self.set(part, layout.view(Window(left, (base.rows, right - left), (base.width, 1))))
            return
        self._stored(base)  # Refuses a variable of another graph.
        self._last_mapped.pop(base, None)
        if whole and layout.is_complete:
            self._layouts[base] = layout
            self._strokes.pop(base, None)
        else:
            self._strokes.setdefault(base, []).append(layout.placed(window))
            if len(layout.tiles) == 1 and layout.is_complete:
                self._last_mapped[base] = window, layout
