"""What the time and the memory of a step rest on, in words."""

from gclsim.training.job import TrainingJob
from gclsim.training.layouts import ParallelLayout
from gclsim.training.memory import IPU_RESERVE
from gclsim.training.models import Transformer
from gclsim_core.units import format_rate, format_seconds, format_size

__all__ = ["assumptions_of", "device_assumptions"]


def assumptions_of(job: TrainingJob, layout: ParallelLayout) -> list[str]:
    model, rates = job.model, job.rates
    notes = device_assumptions(job)
    if isinstance(model, Transformer):
        notes.append(_compute_assumption(job))
        if job.flash_attention:
            notes.append(
                "Attention is one kernel, which stores no scores. No measurement has checked its time."
            )
        if model.experts > 1:
            notes.append("Tokens are routed evenly among the experts.")
    else:
        notes.append("The backward pass takes two thirds of the measured time. Activations are not counted.")
    if job.on_ipus and job.dtype == "bfloat16":
        notes.append("An IPU has no bfloat16, so it is timed as float16.")
    if job.compute_scale != 1:
        notes.append(f"Compute takes {job.compute_scale:g} times as long as that.")
    notes.append(
        f"The host adds {format_seconds(rates.host_seconds)} to a step (fitted to ResNet-50 on Mk2 PODs)."
    )
    if job.on_ipus and layout.pipeline > 1:
        notes.append(
            f"A stage spends {rates.boundary_cycles:.3g} cycles on each byte that another sends it "
            "(fitted to BERT-Large on POD16 and POD64)."
        )
    if job.racks > 1:
        notes.append(
            f"Each doubling of the racks adds {rates.rack_share:.1%} of the compute, besides the collectives "
            "(fitted to BERT-Large on POD128)."
        )
    if layout.streaming_optimiser:
        from poplar_core.programs.host_copies import HOST_RATE

        notes.append(f"Each IPU reads and writes streaming memory at {format_rate(HOST_RATE)}.")
    notes.append(
        f"A weight takes {job.item_bytes} bytes, its gradient {job.gradient_bytes} and the optimiser's state "
        f"{job.optimiser_bytes}. Gradients are sent as {job.dtype}."
    )
    if job.on_ipus:
        notes.append(f"Code and temporaries take {IPU_RESERVE:.0%} of an IPU's memory.")
    return notes


def device_assumptions(job: TrainingJob) -> list[str]:
    """A torus or a graph may describe only its links. Its devices are then taken to be like its IPU chip."""
    system = job.system
    figures = {
        "memory": format_size(system.device.memory),
        "memory_rate": format_rate(system.device.memory_rate),
    }
    if isinstance(job.model, Transformer):
        figures["float_flops" if job.dtype == "float32" else "half_flops"] = _spelt_peak(job)
    missing = [f"{name} ({figure})" for name, figure in figures.items() if name not in system.parameters]
    if job.on_ipus or not missing:
        return []
    return [
        f"{system.name} does not give these parameters, so they are those of a {system.chip.name} IPU: "
        f"{', '.join(missing)}. Give your device's with --set or with_parameters."
    ]


def _compute_assumption(job: TrainingJob) -> str:
    rates = job.rates
    if job.on_ipus:
        return "Compute is timed by our PopLibs plans and estimates, which err on the quick side."
    return (
        f"Products run at {rates.product_efficiency:.0%} of {_spelt_peak(job)} and memory "
        f"at {rates.memory_efficiency:.0%} of its rate, and a kernel adds "
        f"{format_seconds(rates.kernel_seconds)} (fitted to GPT models on A100s)."
    )


def _spelt_peak(job: TrainingJob) -> str:
    return f"{job.peak_flops / 1e12:.4g} TFLOP/s"
