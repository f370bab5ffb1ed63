"""What matrix products and convolutions share: their types, their options, and their steps in a program."""

import math
from collections.abc import Callable

import numpy as np

from poplar_core import FLOAT, HALF, QUARTER, Cost, Graph, Kernel, Sequence, Tensor
from poplar_core.engine.replica import Replica
from poplar_core.logs import logger
from poplar_core.options import Option, Options, boolean, choice, decimal, json_value, text, without_effect
from poplibs_core.poplin.conv_params import ConvParams
from poplibs_core.poplin.lowering import lower
from poplibs_core.poplin.planner import Plan, plan
from poplibs_core.poplin.products import HalfPartials
from poplibs_core.poplin.tile_rates import rates_of
from poplibs_core.poplin.tile_work import Problem
from poplibs_core.poputil.call import Call

__all__ = ["OPERAND_TYPES", "OPTIONS", "RESULT_TYPES", "PlanningCache", "ProductCall"]

OPERAND_TYPES = (FLOAT, HALF, QUARTER)
RESULT_TYPES = (FLOAT, HALF)
_PASSES = ("INFERENCE_FWD", "TRAINING_FWD", "TRAINING_BWD", "TRAINING_WU")
OPTIONS = {
    "partialsType": Option(choice("half", "float")),
    "availableMemoryProportion": Option(decimal(0, 1), 0.6),
    "enableTileLevelExpandDims": Option(boolean, False),
    # PopLibs plans a layer's passes together. Here each is planned alone, so these two change nothing.
    "pass": Option(choice("NONE", *_PASSES, *(f"FC_{name}" for name in _PASSES))),
    "fullyConnectedPass": Option(choice("NONE", *_PASSES)),
    # These steer PopLibs' own planner and vertices.
    **without_effect(
        boolean,
        """disableSRForAMPVertices disableTransformations enableConvDithering enableFastReduce
        enableMultiStageReduce experimental.convTransformsEstimates experimental.slicVmac16 gatherConvOutput
        gatherOutput inputRHSIsPreArranged insertTransformsCycleCountProgs remapOutputTensor
        use128BitConvUnitLoad""",
    ),
    **without_effect(choice("half", "float"), "partialsType.interIPU partialsType.interTile"),
    "planConstraints": Option(lambda value: value and json_value(value)),
    "planConstraintsOutputFilename": Option(text),
}

Product = Callable[[np.ndarray, np.ndarray, np.ndarray, HalfPartials | None], object]


class PlanningCache:
    """Accepted wherever PopLibs takes one. Plans are always cached here, so it holds nothing."""


class ProductCall(Call):
    """A call whose work is a planned matrix product or convolution."""

    def plan(self, params: ConvParams, options: Options) -> Plan:
        """The plan under these options. A partials type that the types do not allow is replaced."""
        settings = self.options(OPTIONS, options)
        given = self.element_type("the input type", params.input_type, OPERAND_TYPES)
        role = "the output type for quarter inputs" if given is QUARTER else "the output type"
        output = self.element_type(role, params.output_type, (HALF,) if given is QUARTER else RESULT_TYPES)
        asked = settings["partialsType"]
        partials = HALF if given is QUARTER or (asked == "half" and output is HALF) else FLOAT
        if asked not in (None, str(partials)):
            logger("poplin", "POPLIBS").warning(
                "%s: %s inputs with a %s output need %s partials, not %s",
                self.title,
                given,
                output,
                partials,
                asked,
            )
        problem = Problem(params, partials, rates_of(self.graph.target, given))
        return plan(problem, settings["availableMemoryProportion"], settings["enableTileLevelExpandDims"])

    def repeated_product(self, plan: Plan, times: int) -> Cost:
        """The estimate for an operation whose work is a planned product, so many times in a row."""
        used = self.graph.spread(plan.on_tiles(np.ones(plan.tiles)))
        flops = 2 * times * math.prod(plan.problem.sizes)
        return Cost(used * plan.cycles * times, temporary_bytes=used * plan.memory, flops=flops, syncs=0)

    def add_product(
        self,
        prog: Sequence,
        plan: Plan,
        product: Product,
        inputs: Tensor,
        weights: Tensor,
        out: Tensor,
        scale: Tensor | None = None,
    ) -> None:
        """Append `product(inputs, weights, out, partials)`. With a scale, `out += scale * that` instead."""
        graph = self.graph
        rounds = plan.problem.partials_type is HALF
        depth = plan.problem.rates.amp_depth
        sharers = plan.sharers

        def write(replica: Replica, a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
            product(a, b, out, HalfPartials(depth, sharers, replica.round_in_place) if rounds else None)

        def update(
            replica: Replica, a: np.ndarray, b: np.ndarray, scale: np.ndarray, out: np.ndarray
        ) -> None:
            term = np.empty(out.shape, np.float32)
            write(replica, a, b, term)
            term *= scale
            out += term

        def cost(step: str) -> Callable[[Graph], Cost]:
            def of(top: Graph) -> Cost:
                key = "poplin", plan, *map(top.layout, (inputs, weights, out))
                return graph.cached(key, lambda: lower(graph, plan, inputs, weights, out))[step]

            return of

        steps = Sequence()
        if plan.expansion == "on tile" or plan.problem.casts_first:
            steps.add(Kernel(f"{self.name}/transform", _takes_time, [], [], cost("transform")))
        if scale is None:
            self.add(steps, write, [inputs, weights], [out], cost("compute"))
        else:
            self.add(steps, update, [inputs, weights, scale], [out], cost("compute"), updates=True)
        steps.add(Kernel(f"{self.name}/reduce", _takes_time, [], [], cost("reduce")))
        self.append(prog, steps)


def _takes_time(replica: Replica) -> None:
    """The values all come from one whole-tensor kernel; this step stands for a phase of its work on tiles."""
