"""Planned training steps, against measured ones."""

from gclsim.training import FittedRates
from gclsim_core.units import format_seconds
from validation.comparison import FigurePair, detail_table, mean_error, summary_table, table, worst_error
from validation.training import measurements
from validation.training.fit import GPU_RATES, Slopes, resnet_costs
from validation.training.measurements import Measured, compared

ORDER = 70

_FOLDS = 5


def figures() -> dict[str, str]:
    return _gpu_figures() | _ipu_figures()


def _gpu_figures() -> dict[str, str]:
    rates = FittedRates()
    steps = measurements.vtrain()
    slopes = Slopes.of(steps, rates, GPU_RATES)
    fitted = compared(steps)
    megatron = compared(measurements.megatron())
    memory = measurements.megatron_memory()
    errors = {
        "Fitted to all of them": fitted,
        f"Cross-validated: every {_FOLDS}th row left out in turn": slopes.cross_validated(
            [row % _FOLDS for row in range(len(steps))]
        ),
        "Cross-validated: each of the four models left out in turn": slopes.cross_validated(
            [step.group for step in steps]
        ),
    }
    memory_rows = [
        [
            total.case,
            f"{total.theirs:.1f}",
            f"{total.ours:.1f}",
            *(f"{each.error:+.1%}" for each in (total, *parts)),
        ]
        for total, *parts in zip(*memory.values(), strict=True)
    ]
    return {
        "product_efficiency": f"{rates.product_efficiency:.0%}",
        "memory_efficiency": f"{rates.memory_efficiency:.0%}",
        "kernel_seconds": format_seconds(rates.kernel_seconds),
        "vtrain": summary_table(f"vTrain's {len(steps)} layouts", errors),
        "vtrain_worst": detail_table(sorted(fitted, key=lambda each: -abs(each.error))[:5]),
        "megatron": detail_table(megatron),
        "megatron_mean": f"{mean_error(megatron):.1%}",
        "megatron_worst": f"{worst_error(megatron):+.1%}",
        "memory": table(("Case", "Published", "Model", "Error", "In state", "In activations"), memory_rows),
    }


def _ipu_figures() -> dict[str, str]:
    rates = FittedRates()
    micro_batch, _ = resnet_costs()
    bert, resnet = measurements.bert(), measurements.resnet(micro_batch)
    return {
        "boundary_cycles": f"{rates.boundary_cycles:g}",
        "host_seconds": format_seconds(rates.host_seconds),
        "rack_share": f"{rates.rack_share:.1%}",
        "micro_batch": format_seconds(micro_batch),
        "bert": _in_milliseconds(compared(bert)),
        "bert_unfitted": f"{mean_error(compared(bert, FittedRates(boundary_cycles=0, rack_share=0))):.0%}",
        "resnet": _in_milliseconds(compared(resnet)),
        "bert_growth": _growth(bert[1], bert[2]),
        "resnet_growth": _growth(resnet[2], resnet[3]),
    }


def _growth(smaller: Measured, larger: Measured) -> str:
    ours = larger.plan().split["data communication"] - smaller.plan().split["data communication"]
    return f"{(larger.seconds - smaller.seconds) * 1e3:.1f} ms, and our collectives by {ours * 1e3:.1f}"


def _in_milliseconds(comparisons: list[FigurePair]) -> str:
    return detail_table([FigurePair(case, theirs * 1e3, ours * 1e3) for case, theirs, ours in comparisons], 1)
