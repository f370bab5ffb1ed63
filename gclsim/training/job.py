"""What is trained, and on what: all that stays the same from one layout to another."""

from dataclasses import dataclass
from functools import cached_property

from gcl.calls.options import MethodLike
from gclsim.training.fitted import FittedRates
from gclsim.training.models import Model
from topology import System

__all__ = ["FLOAT32_BYTES", "ITEM_BYTES", "TrainingJob"]

ITEM_BYTES = {"float16": 2, "bfloat16": 2, "float32": 4}
FLOAT32_BYTES = ITEM_BYTES["float32"]


@dataclass(frozen=True, eq=False)
class TrainingJob:
    """The checked arguments of `plan`. It compares by identity, which makes it a quick key for caches."""

    model: Model
    system: System
    batch: int
    sequence: int
    """Tokens in a sample, or 0 if that is not known."""
    dtype: str
    flash_attention: bool
    method: MethodLike
    """The one to use for every collective that it can do, or None for the system's own."""
    compute_scale: float
    rates: FittedRates
    products_at_peak: bool = False
    """For a quick bound on an IPU's time, which needs no product to be planned."""

    @cached_property
    def on_ipus(self) -> bool:
        return self.system.ladder is not None

    @cached_property
    def racks(self) -> int:
        return self.system.ladder.racks if self.system.ladder else 1

    @cached_property
    def rack_size(self) -> int:
        """The devices that one replica, or one set of shards, may span. Off a POD that is all of them."""
        return self.system.num_ipus // self.racks

    @cached_property
    def item_bytes(self) -> int:
        """Of one weight or activation."""
        return ITEM_BYTES[self.dtype]

    @cached_property
    def gradient_bytes(self) -> int:
        """Of one accumulated gradient. An IPU rounds stochastically, and so can sum in 16 bits."""
        return self.item_bytes if self.on_ipus else FLOAT32_BYTES

    @cached_property
    def optimiser_bytes(self) -> int:
        """For one weight: Adam's two moments, and off a POD a float32 copy of a 16-bit weight."""
        has_copy = self.item_bytes < FLOAT32_BYTES and not self.on_ipus
        return 3 * FLOAT32_BYTES if has_copy else 2 * FLOAT32_BYTES

    @cached_property
    def peak_flops(self) -> float:
        device = self.system.device
        return device.float_flops if self.dtype == "float32" else device.half_flops
