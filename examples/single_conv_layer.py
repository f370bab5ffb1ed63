"""Run one convolutional layer's three passes, check them on the host, and set the plans beside the profile.

python examples/single_conv_layer.py --field 28,28 --kernel-size 3 --padding 1 --input-type half
"""

import argparse
import itertools
import math
import sys

import numpy as np

from gclsim_core.errors import GclSimError
from gclsim_core.tables import Table
from poplar_core import (
    HALF,
    QUARTER,
    Engine,
    Graph,
    IPUModel,
    QuarterMetadata,
    Sequence,
    Tensor,
    convert_from_device_type,
    convert_to_device_type,
)
from poplar_core.engine.profile import StepProfile
from poplar_core.options import json_value
from poplibs_core import poplin

TOLERANCES = {"float": 1e-4, "half": 1e-2, "quarter": 1e-2}  # Of the largest value.


def sizes(text: str) -> int | list[int]:
    """One number for every dimension, or one for each: 3, or 3,5, or {3,5}."""
    numbers = [int(part) for part in text.strip("{}").split(",")]
    return numbers if len(numbers) > 1 else numbers[0]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    flag = parser.add_argument
    flag("--input-channels", type=int, default=32)
    flag("--output-channels", type=int, default=64)
    flag("--batch-size", type=int, default=4)
    flag("--conv-groups", type=int, default=1)
    flag("--field", type=sizes, default=[14, 14])
    flag("--kernel-size", type=sizes, default=3)
    flag("--stride", type=sizes, default=1)
    flag("--padding", type=sizes, default=0)
    flag("--kernel-dilation", type=sizes, default=1)
    flag("--input-type", type=str.lower, choices=list(TOLERANCES), default="half")
    for part in ("fwd", "weights", "bwd"):
        flag(f"--fp8-format-{part}", default="F152" if part == "bwd" else "F143")
        flag(f"--fp8-scale-{part}", type=int, default=0)
    flag("--ipu", default="ipu2", help="ipu1, ipu2, ipu21 (which has FP8 units) or bow")
    flag("--tiles-per-ipu", type=int)
    flag("--convolution-options", type=json_value, default={}, help='such as {"partialsType": "half"}')
    flag("--inference-only", action="store_true", help="only the forward pass")
    flag("--report-plan", action="store_true", help="print each pass's plan")
    flag("--plan-only", action="store_true", help="print the plans and stop")
    flag("--profile", action="store_true", help="print the engine's profile summary")
    arguments = parser.parse_args()
    groups = arguments.conv_groups
    if groups < 1 or arguments.input_channels % groups or arguments.output_channels % groups:
        parser.error(f"--conv-groups {groups} must divide both numbers of channels")
    return arguments


def host_passes(
    params: poplin.ConvParams, x: np.ndarray, w: np.ndarray, dy: np.ndarray
) -> dict[str, np.ndarray]:
    """The layer by its definition, in float64, one kernel position at a time."""
    padding = params.input_transform.padding_lower
    field = params.output_field_shape
    x = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)])
    x, dy = (
        t.reshape(len(t), len(w), t.shape[1] // len(w), *t.shape[2:]).astype(np.float64) for t in (x, dy)
    )
    y, dx, dw = np.zeros(dy.shape), np.zeros(x.shape), np.zeros(w.shape)
    for tap in itertools.product(*map(range, params.kernel_shape)):
        steps = zip(tap, params.kernel_transform.dilation, params.output_transform.stride, field, strict=True)
        reach = [slice(k * gap, k * gap + (n - 1) * stride + 1, stride) for k, gap, stride, n in steps]
        window = (..., *reach)  # The inputs that this position of the kernel meets.
        y += np.einsum("bgi...,goi->bgo...", x[window], w[..., *tap], optimize=True)
        dx[window] += np.einsum("bgo...,goi->bgi...", dy, w[..., *tap], optimize=True)
        flat = [t.reshape(*t.shape[:3], math.prod(field)) for t in (dy, x[window])]
        dw[..., *tap] = np.einsum("bgop,bgip->goi", *flat, optimize=True)
    dx = dx[..., *(slice(p, p + n) for p, n in zip(padding, params.input_field_shape, strict=True))]
    return {"fwd": y.reshape(params.output_shape), "bwd": dx.reshape(params.input_shape), "wu": dw}


def comparison(name: str, plan: poplin.Plan, steps: list[StepProfile]) -> Table:
    """The planner assumes a full piece and halo on every tile; the profile counts what each tile got."""
    profiled = {
        "sync": sum(step.sync_cycles for step in steps),
        "exchange": sum(step.exchange_cycles for step in steps),
    }
    suffixes = {"transform": "/transform", "compute": ("/convolution", "_deltas"), "reduce": "/reduce"}
    for category, suffix in suffixes.items():
        profiled[category] = sum(step.compute_cycles for step in steps if step.name.endswith(suffix))
    total = sum(step.cycles for step in steps)
    rows = [(category, cycles, profiled[category]) for category, cycles in plan.cycles_by_category.items()]
    rows += [("unknown", 0, total - sum(profiled.values())), ("total cycles", plan.cycles, total)]
    temporary_bytes = max((int(step.tile_temporary_bytes.max()) for step in steps), default=0)
    rows.append(("temporary bytes", plan.memory, temporary_bytes))
    return Table(("", "planned", "profiled"), rows, f"{name}: planner against profile")


def main(arguments: argparse.Namespace) -> bool:
    tiles = {} if arguments.tiles_per_ipu is None else {"tiles_per_ipu": arguments.tiles_per_ipu}
    device = IPUModel(arguments.ipu, **tiles).create_device()
    graph, prog = Graph(device.target), Sequence()
    options = arguments.convolution_options
    poplin.add_codelets(graph)
    field = np.atleast_1d(arguments.field)
    kernel = arguments.kernel_size
    groups = arguments.conv_groups
    params = poplin.ConvParams(
        arguments.input_type,
        arguments.batch_size,
        tuple(field),
        (kernel,) * len(field) if isinstance(kernel, int) else kernel,
        arguments.input_channels // groups,
        arguments.output_channels // groups,
        groups,
        poplin.InputTransform(padding_lower=arguments.padding, padding_upper=arguments.padding),
        poplin.InputTransform(dilation=arguments.kernel_dilation),
        poplin.OutputTransform(stride=arguments.stride),
    )
    passes = {"fwd": params}
    if not arguments.inference_only:
        passes |= {"bwd": poplin.get_gradient_params(params), "wu": poplin.get_weight_update_params(params)}
    plans = {name: poplin.report_plan_info(graph, each, options) for name, each in passes.items()}
    if arguments.report_plan or arguments.plan_only:
        print(*(f"{name} {plan}\n" for name, plan in plans.items()), sep="\n")
    if arguments.plan_only:
        return True

    rng = np.random.default_rng(0)
    kind = params.input_type

    def operand(part: str, shape: tuple[int, ...]) -> tuple[Tensor, np.ndarray]:
        """Random data on the device, and exactly the values that it holds."""
        values = rng.uniform(-1, 1, shape).astype(np.float32)
        metadata = None
        if kind is QUARTER:
            given = vars(arguments)
            metadata = QuarterMetadata(given[f"fp8_format_{part}"], given[f"fp8_scale_{part}"])
        stored = values
        if kind in (HALF, QUARTER):
            stored = convert_to_device_type(kind, metadata, values, nanoo=False)
            values = convert_from_device_type(kind, metadata, stored)
        tensor = graph.add_variable(kind, shape, part, mapping="linear", metadata=metadata)
        graph.set_initial_value(tensor, stored)
        return tensor, values

    x, host_x = operand("fwd", params.input_shape)
    w, host_w = operand("weights", params.weights_shape)
    dy, host_dy = operand("bwd", params.output_shape)
    graph.create_host_read("fwd", poplin.convolution(graph, x, w, params, False, prog, "fwd", options))
    if not arguments.inference_only:
        dx = poplin.convolution(graph, dy, w, passes["bwd"], True, prog, "bwd", options)
        dw = poplin.calculate_weight_deltas(graph, dy, x, params, prog, "wu", options)
        graph.create_host_read("bwd", dx)
        graph.create_host_read("wu", dw)
    engine = Engine(graph, prog, {"debug.retainDebugInformation": "true"})
    engine.load(device)
    engine.run()

    expected = host_passes(params, host_x, host_w, host_dy)
    right = True
    for name, plan in plans.items():
        error = np.abs(engine.read_tensor(name, replica=0) - expected[name]).max(initial=0)
        error /= np.abs(expected[name]).max(initial=1e-30)
        matches = bool(error <= TOLERANCES[arguments.input_type])
        right &= matches
        print(comparison(name, plan, [s for s in engine.get_report().steps if s.name.startswith(f"{name}/")]))
        print(f"  {'matches' if matches else 'DIFFERS FROM'} the host: relative error {error:.1e}\n")
    if arguments.profile:
        engine.print_profile_summary()
    return right


if __name__ == "__main__":
    try:
        sys.exit(0 if main(parse_arguments()) else 1)
    except GclSimError as error:
        sys.exit(f"error: {error}")
