"""The entry point: a model, a system and a batch give a timed step."""

import os

from numpy.typing import DTypeLike

import topology
from gcl.calls.options import MethodLike, method_from
from gclsim.training.configs import find_model
from gclsim.training.fitted import FittedRates
from gclsim.training.job import ITEM_BYTES, TrainingJob
from gclsim.training.layouts import Choices, ParallelLayout, checked_choices, every_layout, usual_layout
from gclsim.training.models import Model, Transformer
from gclsim.training.search import placed_state, search_layouts
from gclsim.training.step import TrainingStep, simulate_step
from gclsim_core.errors import InputError
from gclsim_core.limits import check_limit, whole_number
from gclsim_core.names import shown
from gclsim_core.timeline.simulator import checked_scale
from poplar_core.numbers import as_dtype
from topology import System

__all__ = ["plan"]

_LARGEST_BATCH = 2**24
_LONGEST_SEQUENCE = 2**22
_BUSY_ELEMENTS = 2**23
"""Of a layer's input, in a micro-batch that keeps a GPU busy: 16 samples of BERT-Large at 512 tokens."""


def plan(
    model: str | os.PathLike[str] | Model,
    system: str | os.PathLike[str] | System = "pod16",
    *,
    batch: int,
    sequence: int | None = None,
    search: bool = False,
    tensor: int | None = None,
    pipeline: int | None = None,
    expert: int | None = None,
    micro_batch: int | None = None,
    interleave: int | None = None,
    schedule: str | None = None,
    zero: int | None = None,
    recompute: str | None = None,
    sequence_parallel: bool | None = None,
    streaming_optimiser: bool | None = None,
    flash_attention: bool | None = None,
    dtype: DTypeLike = "float16",
    method: MethodLike = None,
    compute_scale: float = 1.0,
    rates: FittedRates | None = None,
) -> TrainingStep:
    """Time one step of training on all of a system's devices, or search for the quickest layout.

    Parameters
    ----------
    model
        A name in `MODELS`, a Hugging Face config.json or its folder, a `Transformer` or a `MeasuredModel`.
    system
        A name, a file or a `System`.
    batch, sequence
        The samples in a step over all the replicas, and for a transformer the tokens in a sample.
    search
        Vary each choice from `tensor` to `sequence_parallel` that is not given, except the schedule.
        Without it they are as is usual on the machine.
    tensor, pipeline
        The devices that split each layer, and the stages that split the layers. The devices that are left
        over hold more replicas. By default both are 1, but on a POD the pipeline is the shortest that fits.
    expert
        The replicas among which each layer's experts are divided.
    micro_batch
        The samples that a replica takes at a time. It accumulates gradients until the batch is done.
        By default 1, but off a POD and with no pipeline, enough to keep a device busy if that fits.
    interleave
        The separate chunks of layers that each stage holds.
    schedule
        "1f1b" (the default off a POD), "interleaved", "gpipe" or "grouped" (the default on a POD).
    zero
        Shard the optimiser's state (1, the default on a POD), also the gradients (2), or also the weights
        (3) among the replicas. On a POD they are sharded within each rack.
    recompute
        "none", "selective" (attention's scores) or "full" (the default on a POD).
    sequence_parallel
        Whether the devices of a tensor group also split the norms and the residual connections, by token.
    streaming_optimiser
        Whether an IPU keeps the optimiser's state in streaming memory. By default, only if it must.
    flash_attention
        Whether a GPU runs attention as one kernel. By default it does for the Llama and Mixtral families.
    dtype
        Of the weights and the activations: "float16", "bfloat16" or "float32".
    method, compute_scale
        What-ifs, as for `workloads.simulate`.
    rates
        In place of the efficiencies and overheads that were fitted.

    Returns
    -------
    The step's `seconds`, `layout`, `memory`, whether it `fits`, and the `split` of its time. After a search
    it is the quickest that fits, and `layouts` ranks it with the runners-up.

    Raises
    ------
    InputError
        If the model cannot be read, or a choice does not divide the model, the batch or the system.

    Examples
    --------
    >>> from gclsim import training
    >>> step = training.plan("bert-large", "pod64", batch=1536, sequence=512, pipeline=8, micro_batch=2)
    >>> step.layout.data, step.layout.accumulation, step.fits, round(step.seconds, 2)
    (8, 96, True, 0.65)
    """
    found = find_model(model)
    place = topology.system(system)
    check_limit(whole_number("the batch", batch), _LARGEST_BATCH, "samples in a batch", "use fewer")
    if sequence is None and isinstance(found, Transformer):
        raise InputError(f"give the sequence length (--sequence): the tokens in each sample for {found.name}")
    tokens = 0 if sequence is None else whole_number("the sequence length", sequence)
    check_limit(tokens, _LONGEST_SEQUENCE, "tokens in a sample", "use fewer")
    type_name = _type_name(dtype)
    if flash_attention and place.ladder:
        raise InputError("flash attention is a GPU's kernel; on a POD, use selective recomputation")
    if flash_attention is None:
        flash_attention = isinstance(found, Transformer) and found.traits.flash_attention and not place.ladder
    job = TrainingJob(
        model=found,
        system=place,
        batch=int(batch),
        sequence=tokens,
        dtype=type_name,
        flash_attention=bool(flash_attention),
        method=None if method is None else method_from(method),
        compute_scale=checked_scale(compute_scale),
        rates=rates or FittedRates(),
    )
    given = checked_choices(
        job,
        tensor=tensor,
        pipeline=pipeline,
        expert=expert,
        micro_batch=micro_batch,
        interleave=interleave,
        schedule=schedule,
        zero=zero,
        recompute=recompute,
        sequence_parallel=sequence_parallel,
        streaming_optimiser=streaming_optimiser,
    )
    return search_layouts(job, given) if search else simulate_step(job, _default_layout(job, given))


def _type_name(dtype: DTypeLike) -> str:
    try:
        name = as_dtype(dtype).name
    except InputError:  # Its message offers types that no model is trained in.
        name = shown(dtype)
    if name not in ITEM_BYTES:
        raise InputError(f"a model is trained in {', '.join(ITEM_BYTES)}, not {name}")
    return name


def _default_layout(job: TrainingJob, given: Choices) -> ParallelLayout:
    """On a POD the pipeline is the shortest that fits, or if none does, the one that comes nearest."""
    if not job.on_ipus:
        return _with_usual_micro_batch(job, given)
    if "pipeline" in given:
        return placed_state(job, usual_layout(job, given), given)[0]
    usual = {"tensor": 1, "expert": 1, "micro_batch": 1} | dict(given)
    usual.setdefault("interleave", 2 if given.get("schedule") == "interleaved" else 1)
    lengths = sorted({layout.pipeline for layout in every_layout(job, usual)}) or [1]
    options = [placed_state(job, usual_layout(job, {**given, "pipeline": each}), given) for each in lengths]
    fitting = (layout for layout, memory in options if memory.fits)
    return next(fitting, None) or min(options, key=lambda option: option[1].total)[0]


def _with_usual_micro_batch(job: TrainingJob, given: Choices) -> ParallelLayout:
    """A GPU is given enough work at a time to keep it busy, unless that would starve a pipeline."""
    smallest = placed_state(job, usual_layout(job, given), given)[0]
    if "micro_batch" in given or smallest.pipeline > 1 or not isinstance(job.model, Transformer):
        return smallest
    most = max(_BUSY_ELEMENTS // (job.sequence * job.model.hidden), 1)
    size = max(
        each for each in range(1, min(most, smallest.accumulation) + 1) if smallest.accumulation % each == 0
    )
    layout, memory = placed_state(job, usual_layout(job, {**given, "micro_batch": size}), given)
    return layout if memory.fits else smallest
