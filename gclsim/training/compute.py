"""The time of one kernel: on an IPU from PopLibs' plans and estimates, and elsewhere from work and bytes."""

from functools import lru_cache

import numpy as np

from gclsim.training.job import TrainingJob
from gclsim.training.kernels import ElementPass, Kernel, MatrixProduct, MeasuredTime
from gclsim.workloads.roofline import Roofline
from gclsim_core.units import ceil_div
from topology import System

__all__ = ["kernel_seconds"]

_MEMORY_PROPORTION = 0.15  # Of a tile, for a product's temporaries. Assumed: weights need most of the rest.


@lru_cache(maxsize=2**14, typed=True)
def kernel_seconds(job: TrainingJob, kernel: Kernel) -> float:
    if isinstance(kernel, MeasuredTime):
        seconds = kernel.seconds
    elif job.on_ipus:
        seconds = _on_ipu(job, kernel)
    else:
        seconds = _on_gpu(job, kernel)
    return seconds * job.compute_scale


def _on_gpu(job: TrainingJob, kernel: MatrixProduct | ElementPass) -> float:
    rates = job.rates
    memory_rate = job.system.device.memory_rate * rates.memory_efficiency
    if isinstance(kernel, ElementPass):
        return rates.kernel_seconds + kernel.elements * kernel.tensors * (job.item_bytes / memory_rate)
    m, k, n, groups, fused = kernel
    items = 0 if fused else groups * (m * k + k * n + m * n)
    work = Roofline(kernel.flops, items * job.item_bytes, job.item_bytes)
    return rates.kernel_seconds + work.seconds_at(job.peak_flops * rates.product_efficiency, memory_rate)


def _on_ipu(job: TrainingJob, kernel: MatrixProduct | ElementPass) -> float:
    if job.products_at_peak and isinstance(kernel, MatrixProduct):
        return kernel.flops / job.peak_flops
    chip = job.system.chip
    seconds = _ipu_cycles(job.system, job.item_bytes, kernel) / chip.clock
    if isinstance(kernel, ElementPass):
        return seconds
    own_peak = chip.float_flops if job.dtype == "float32" else chip.half_flops
    return seconds * own_peak / job.peak_flops  # They differ in a what-if.


@lru_cache(maxsize=2**14, typed=True)
def _ipu_cycles(system: System, item_bytes: int, kernel: MatrixProduct | ElementPass) -> float:
    from poplar_core import FLOAT, HALF, Target
    from poplibs_core.poplin import ConvParams
    from poplibs_core.poplin.planner import plan
    from poplibs_core.poplin.tile_rates import rates_of
    from poplibs_core.poplin.tile_work import Problem
    from poplibs_core.poputil.estimate import tile_cycles

    target = Target.from_system(system, 1)
    item = HALF if item_bytes == HALF.size else FLOAT
    if isinstance(kernel, MatrixProduct):
        params = ConvParams(item, kernel.m, (), (), kernel.k, kernel.n, kernel.groups)
        problem = Problem(params, item, rates_of(target, item))
        smallest = plan(problem, 0)  # A product that is too large is timed all the same, with no warning.
        is_too_large = smallest.memory > _MEMORY_PROPORTION * target.bytes_per_tile
        return (smallest if is_too_large else plan(problem, _MEMORY_PROPORTION)).cycles
    on_a_tile = ceil_div(kernel.elements, target.num_tiles)
    exchange = on_a_tile * item_bytes / target.exchange_bytes_per_cycle  # One operand lies elsewhere.
    arithmetic = float(tile_cycles(target, item, np.array(on_a_tile), kernel.cycles))
    return target.sync_cycles + exchange + arithmetic
