"""How a job is divided among the devices, which divisions are possible, and which is usual."""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

from gclsim.training.job import TrainingJob
from gclsim.training.models import MeasuredModel, Transformer
from gclsim_core.errors import InputError
from gclsim_core.limits import whole_number
from gclsim_core.names import find_named, shown
from gclsim_core.units import counted

__all__ = ["RECOMPUTE", "SCHEDULES", "ParallelLayout", "checked_choices", "every_layout", "usual_layout"]

RECOMPUTE = ("none", "selective", "full")
SCHEDULES = ("1f1b", "interleaved", "gpipe", "grouped")
_ZERO_STAGES = (0, 1, 2, 3)
_SIZES = ("tensor", "pipeline", "expert", "micro_batch", "interleave")
"""The values that each may take depend only on the ones before it."""

Choices = Mapping[str, Any]


class ParallelLayout(NamedTuple):
    """One way to divide a job. `plan` says what each field means."""

    tensor: int
    pipeline: int
    data: int
    """The number of replicas of the model, each on `tensor * pipeline` devices."""
    expert: int
    micro_batch: int
    accumulation: int
    """The micro-batches that each replica takes in a step."""
    interleave: int
    schedule: str
    zero: int
    shards: int
    """The replicas among which ZeRO divides the state. On a POD, those in one rack."""
    recompute: str
    sequence_parallel: bool
    streaming_optimiser: bool

    def __str__(self) -> str:
        degrees = {"data": self.data, "tensor": self.tensor, "pipeline": self.pipeline, "expert": self.expert}
        parts = [f"{name} {degree}" for name, degree in degrees.items() if degree > 1] or ["one device"]
        if self.pipeline > 1:
            parts.append(self.schedule + (f" x {self.interleave}" if self.interleave > 1 else ""))
        parts.append(f"{counted(self.accumulation, 'micro-batch', 'micro-batches')} of {self.micro_batch:,}")
        options = {
            f"ZeRO {self.zero}": self.zero,
            f"{self.recompute} recomputation": self.recompute != "none",
            "sequence parallel": self.sequence_parallel,
            "streaming optimiser": self.streaming_optimiser,
        }
        return ", ".join(parts + [name for name, used in options.items() if used])


def checked_choices(job: TrainingJob, **choices: Any) -> dict[str, Any]:
    """The choices that were made, each checked on its own and spelt properly."""
    given = {name: value for name, value in choices.items() if value is not None}
    for name, value in given.items():
        if name in _SIZES:
            given[name] = whole_number(name.replace("_", "-"), value)
        elif name == "zero":
            if isinstance(value, bool) or value not in _ZERO_STAGES:
                raise InputError(f"zero is {shown(value)}; ZeRO's stages are 0 (none), 1, 2 and 3")
            given[name] = int(value)
        elif name in ("recompute", "schedule"):
            known = RECOMPUTE if name == "recompute" else SCHEDULES
            given[name] = find_named(value, {each: each for each in known}, f"{name} setting")
        elif value not in (True, False):
            raise InputError(f"{name} is {shown(value)}; it must be True or False")
    if given.get("streaming_optimiser") and not job.on_ipus:
        raise InputError(f"only IPUs have streaming memory, and {job.system.name} is not a POD")
    if isinstance(job.model, MeasuredModel):
        if "micro_batch" not in given:
            raise InputError("give the micro-batch size for which the time was measured")
        if given.setdefault("recompute", "none") != "none":
            raise InputError("a measured time includes any recomputation, so leave that out")
    return given


def usual_layout(job: TrainingJob, given: Choices) -> ParallelLayout:
    """The layout with these choices, and otherwise what is usual on the machine.

    Raises
    ------
    InputError
        If a choice does not divide what it must. The message lists the values that do.
    """
    chosen = dict(given)
    for name in _SIZES:
        allowed, divided = _allowed(job, name, chosen)
        interleaves = name == "interleave" and given.get("schedule") == "interleaved"
        if (value := chosen.setdefault(name, 2 if interleaves else 1)) not in allowed:
            raise InputError(
                f"{name.replace('_', '-')} {value} does not divide {divided}; "
                f"values that do: {', '.join(map(str, allowed)) or 'none'}"
            )
    return _completed(job, chosen)


def every_layout(job: TrainingJob, given: Choices) -> Iterator[ParallelLayout]:
    """Each layout with these choices, less those that differ only in what has no effect."""
    for sizes in _every_division(job, given, _SIZES):
        can_split_tokens = sizes["tensor"] > 1 and job.sequence % sizes["tensor"] == 0
        options = {
            "zero": _ZERO_STAGES if _shards(job, sizes) > 1 else (0,),
            "recompute": ("none", "full") if job.flash_attention else RECOMPUTE,
            "sequence_parallel": (False, True) if can_split_tokens else (False,),
        }
        varied = {name: values for name, values in options.items() if name not in given}
        for values in product(*varied.values()):
            yield _completed(job, {**sizes, **dict(zip(varied, values, strict=True))})


def _every_division(job: TrainingJob, chosen: Choices, names: tuple[str, ...]) -> Iterator[Choices]:
    if not names:
        yield chosen
    elif names[0] != "micro_batch" or job.batch % _replicas(job, chosen) == 0:
        for value in _allowed(job, names[0], chosen)[0]:
            if chosen.get(names[0], value) == value:
                yield from _every_division(job, {**chosen, names[0]: value}, names[1:])


def _allowed(job: TrainingJob, name: str, chosen: Choices) -> tuple[list[int], str]:
    """The values that one size may take, given those before it, and what they have to divide."""
    model, system = job.model, job.system
    if name == "micro_batch":
        return _micro_batches(job, chosen)
    if not isinstance(model, Transformer):
        return [1], "a model that is known only by its time"
    if name == "interleave":
        return _interleavings(job, model, chosen)
    place = f"a rack of {system.name}" if job.racks > 1 else system.name
    devices = f"the {counted(job.rack_size, system.device.word)} of {place}"
    widest = job.rack_size  # The most devices that one replica may have.
    if job.on_ipus and widest.bit_count() > 1:
        widest = math.gcd(widest, 2 ** widest.bit_length())
        devices += " into replicas of 1, 2, 4, 8 ..."
    if name == "tensor":
        sizes = [widest, model.kv_heads, model.feed_forward]
        heads = counted(model.kv_heads, "key-value head" if model.kv_heads < model.heads else "head")
        divided = [devices, heads, f"a feed-forward width of {model.feed_forward:,}"]
        if chosen.get("sequence_parallel"):
            sizes.append(job.sequence)
            divided.append(f"a sequence of {job.sequence:,}")
        return _divisors(math.gcd(*sizes)), f"all of: {', '.join(divided)}"
    if name == "pipeline":
        lengths = [each for each in _divisors(widest // chosen["tensor"]) if each <= model.layers]
        stages = counted(model.layers, "stage")
        return lengths, f"{devices} at tensor {chosen['tensor']} into at most {stages}"
    shards = _shards(job, chosen)
    divided = [counted(model.experts, "expert"), f"{counted(shards, 'replica')} on {place}"]
    return _divisors(math.gcd(model.experts, shards)), " and ".join(divided)


def _micro_batches(job: TrainingJob, chosen: Choices) -> tuple[list[int], str]:
    replicas = _replicas(job, chosen)
    share, left_over = divmod(job.batch, replicas)
    if left_over:
        step = replicas * chosen.get("micro_batch", 1)
        first = max(job.batch // step, 1)
        nearest = ", ".join(str(step * count) for count in range(first, first + 3))
        raise InputError(
            f"a batch of {job.batch} does not divide among the {replicas} replicas that tensor "
            f"{chosen['tensor']} and pipeline {chosen['pipeline']} leave; "
            f"batches that do: {nearest}, or any multiple of {step}"
        )
    return _divisors(share), f"the {counted(share, 'sample')} that each replica has in a batch of {job.batch}"


def _interleavings(job: TrainingJob, model: Transformer, chosen: Choices) -> tuple[list[int], str]:
    stages = chosen["pipeline"]
    micro_batches = job.batch // _replicas(job, chosen) // chosen["micro_batch"]
    ways = [1]
    if stages == 1:
        divided = "a model with no pipeline"
    elif chosen.get("schedule") == "gpipe":
        divided = "a GPipe pipeline"
    elif micro_batches % stages:
        divided = f"a pipeline whose {stages} stages do not divide its micro-batches ({micro_batches})"
    else:
        ways = [1] if model.layers % stages else _divisors(model.layers // stages)
        divided = f"{counted(model.layers, 'layer')} on {stages} stages"
    return [way for way in ways if way > 1 or chosen.get("schedule") != "interleaved"], divided


def _completed(job: TrainingJob, chosen: Choices) -> ParallelLayout:
    """Graphcore groups its pipelines, recomputes, and shards the optimiser's state. PyTorch does none."""
    data, shards = _replicas(job, chosen), _shards(job, chosen)
    schedule = chosen.get("schedule", "grouped" if job.on_ipus else "1f1b")
    return ParallelLayout(
        tensor=chosen["tensor"],
        pipeline=chosen["pipeline"],
        data=data,
        expert=chosen["expert"],
        micro_batch=chosen["micro_batch"],
        accumulation=job.batch // data // chosen["micro_batch"],
        interleave=chosen["interleave"],
        schedule="interleaved" if schedule == "1f1b" and chosen["interleave"] > 1 else schedule,
        zero=chosen.get("zero", 1 if job.on_ipus and shards > 1 else 0),
        shards=shards,
        recompute=chosen.get("recompute", "full" if job.on_ipus else "none"),
        sequence_parallel=bool(chosen.get("sequence_parallel")) and chosen["tensor"] > 1,
        streaming_optimiser=bool(chosen.get("streaming_optimiser")),
    )


def _replicas(job: TrainingJob, chosen: Choices) -> int:
    return _shards(job, chosen) * job.racks


def _shards(job: TrainingJob, chosen: Choices) -> int:
    return job.rack_size // (chosen["tensor"] * chosen["pipeline"])


def _divisors(number: int) -> list[int]:
    small = [each for each in range(1, math.isqrt(number) + 1) if number % each == 0]
    return sorted({*small, *(number // each for each in small)})
