"""A model as one device sees it: blocks that hold parameters and activations, and run kernels.

Tensor and sequence parallelism, and the count of activations, follow Korthikanti et al., arXiv 2205.05198.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from gclsim.training.job import FLOAT32_BYTES, TrainingJob
from gclsim.training.kernels import (
    Action,
    ElementPass,
    MatrixProduct,
    MeasuredTime,
    PlannedCollective,
    RankAxis,
)
from gclsim.training.layouts import ParallelLayout
from gclsim.training.models import MeasuredModel, Transformer
from gclsim_core.units import ceil_div

__all__ = ["ModelBlock", "ModelBlocks", "ModelSize", "blocks_of", "model_size"]

_MASKED_SHARE = 0.15  # Of BERT's tokens. Only these go through its head.
_BUCKET_BYTES = 25 * 2**20  # Of gradients that PyTorch's DistributedDataParallel reduces together.
_MOST_BUCKETS = 64
_LOSS_REDUCTIONS = 3  # Over a vocabulary that is split: the largest logit, the target's, and the sum.


@dataclass(frozen=True, eq=False)
class ModelBlock:
    """One device's share of a part of the model, for one micro-batch."""

    parameters: int
    forward: tuple[Action, ...]
    stored: int = 0
    """Bytes of activations that wait for the backward pass."""
    recomputed: tuple[Action, ...] = ()
    """What the backward pass does again first."""
    transient: int = 0
    """Bytes of activations that are needed only while it runs."""
    in_experts: int = 0
    """Of the parameters, those that only some replicas hold."""
    unsplit: int = 0
    """Of the parameters, those that every device of a tensor group holds."""

    @cached_property
    def backward(self) -> tuple[Action, ...]:
        return (*self.recomputed, *(each for action in self.forward[::-1] for each in action.gradient()))

    @property
    def flops(self) -> int:
        """Of the matrix products in its forward pass."""
        return sum(action.flops for action in self.forward if isinstance(action, MatrixProduct))

    def then(self, other: "ModelBlock") -> "ModelBlock":
        return ModelBlock(
            self.parameters + other.parameters,
            self.forward + other.forward,
            self.stored + other.stored,
            self.recomputed + other.recomputed,
            max(self.transient, other.transient),
            self.in_experts + other.in_experts,
            self.unsplit + other.unsplit,
        )


class ModelBlocks(NamedTuple):
    """The embedding, then `body` `repeats` times, and then the head. A stage may end after any block."""

    embedding: ModelBlock
    body: tuple[ModelBlock, ...]
    repeats: int
    head: ModelBlock
    boundary_bytes: int = 0
    """What each device sends from one stage to the next."""
    tied_parameters: int = 0
    """Those of which both the first stage and the last hold a copy."""

    @property
    def distinct(self) -> tuple[ModelBlock, ...]:
        return self.embedding, *self.body, self.head


class _Division(NamedTuple):
    """The part of a layout that the blocks depend on."""

    tensor: int = 1
    expert: int = 1
    micro_batch: int = 1
    recompute: str = "none"
    sequence_parallel: bool = False
    pipelined: bool = False


class ModelSize(NamedTuple):
    """Of the whole model. The FLOPs are those of the matrix products in one sample's forward pass."""

    parameters: int
    layer_flops: int
    head_flops: int


def blocks_of(job: TrainingJob, layout: ParallelLayout) -> ModelBlocks:
    sizes = layout.tensor, layout.expert, layout.micro_batch
    return _blocks(job, _Division(*sizes, layout.recompute, layout.sequence_parallel, layout.pipeline > 1))


@lru_cache(maxsize=16)
def model_size(job: TrainingJob) -> ModelSize:
    whole = _blocks(replace(job, flash_attention=False), _Division())
    in_layer = sum(block.parameters for block in whole.body)
    return ModelSize(
        parameters=whole.embedding.parameters + whole.repeats * in_layer + whole.head.parameters,
        layer_flops=sum(block.flops for block in whole.body),
        head_flops=whole.head.flops,
    )


@lru_cache(maxsize=4096)
def _blocks(job: TrainingJob, division: _Division) -> ModelBlocks:
    if isinstance(job.model, MeasuredModel):
        return _measured_blocks(job.model, job.item_bytes)
    return _TransformerShard(job, job.model, division).blocks()


def _measured_blocks(model: MeasuredModel, item_bytes: int) -> ModelBlocks:
    """Equal buckets of parameters. The forward pass takes a third of the time."""
    buckets = min(ceil_div(model.parameter_bytes, _BUCKET_BYTES), _MOST_BUCKETS)
    each, left_over = divmod(ceil_div(model.parameter_bytes, item_bytes), buckets)
    forward = (MeasuredTime(model.micro_batch_time / 3 / buckets),)
    first = ModelBlock(each + left_over, forward)
    return ModelBlocks(first, (ModelBlock(each, forward),), buckets - 1, ModelBlock(0, ()))


class _TransformerShard:
    """Each block is a norm, which every device of a tensor group repeats, and then work that they split."""

    def __init__(self, job: TrainingJob, model: Transformer, division: _Division) -> None:
        self._job = job
        self._model = model
        self._division = division
        self._traits = model.traits
        self._item = job.item_bytes
        self._tokens = division.micro_batch * job.sequence
        self._tensor_group = RankAxis("tensor", division.tensor)
        self._words = ceil_div(model.vocabulary, division.tensor)
        self._norm_parameters = 2 * model.hidden if self._traits.biases else model.hidden
        self._whole = self._tokens * model.hidden
        """The elements of the activations between blocks."""
        self._held = self._whole // division.tensor if division.sequence_parallel else self._whole
        """Those that one device holds."""
        self._mask_bytes = self._held if self._traits.dropout else 0

    def blocks(self) -> ModelBlocks:
        model, division = self._model, self._division
        attention, feed_forward = self._attention(), self._feed_forward()
        if division.recompute == "full":  # Only the layer's input is kept.
            both = attention.stored + feed_forward.stored
            kept = self._held * self._item
            attention = replace(attention, stored=kept, recomputed=attention.forward, transient=both)
            feed_forward = replace(feed_forward, stored=0, recomputed=feed_forward.forward, transient=both)
        # Graphcore's pipelines may part a layer's attention from its feed-forward network.
        body = (attention, feed_forward) if self._job.on_ipus else (attention.then(feed_forward),)
        return ModelBlocks(
            self._embedding(),
            body,
            model.layers,
            self._head(),
            boundary_bytes=ceil_div(self._whole, division.tensor) * self._item,
            tied_parameters=self._words * model.hidden if model.tied and division.pipelined else 0,
        )

    def _embedding(self) -> ModelBlock:
        model = self._model
        lookup = ElementPass(self._whole, tensors=2, cycles=2)
        forward: tuple[Action, ...] = (lookup, self._leave(self._whole), self._residual())
        unsplit = model.positions * model.hidden
        if self._traits.masked:
            forward += (self._norm(),)
            unsplit += self._norm_parameters
        return ModelBlock(self._words * model.hidden + unsplit, forward, self._mask_bytes, unsplit=unsplit)

    def _attention(self) -> ModelBlock:
        model, tensor = self._model, self._division.tensor
        queries = model.heads // tensor * model.head_size
        projected = queries + 2 * model.kv_heads // tensor * model.head_size
        core, score_bytes = self._scores()
        forward = (
            self._norm(),
            self._enter(self._whole),
            MatrixProduct(self._tokens, model.hidden, projected),
            *core,
            ElementPass(self._tokens * queries, tensors=2, cycles=1),  # The heads are put side by side.
            MatrixProduct(self._tokens, queries, model.hidden),
            self._leave(self._whole),
            self._residual(),
        )
        block = self._around(
            forward,
            matrices=model.hidden * (projected + queries),
            split_biases=projected,
            stored=self._tokens * (projected + queries) * self._item,
        )
        if self._job.flash_attention:
            return replace(block, recomputed=core[:1])
        if self._division.recompute == "selective":
            return replace(block, recomputed=core, transient=score_bytes)
        return replace(block, stored=block.stored + score_bytes)

    def _scores(self) -> tuple[tuple[Action, ...], int]:
        """The part of attention that grows as the sequence squared, and the bytes that it stores."""
        length, size = self._job.sequence, self._model.head_size
        groups = self._division.micro_batch * self._model.heads // self._division.tensor
        if self._job.flash_attention:
            seen = length if self._traits.masked else ceil_div(length, 2)  # It skips the tokens to come.
            products = MatrixProduct(length, size, seen, groups), MatrixProduct(length, seen, size, groups)
            return tuple(product._replace(fused=True) for product in products), 0
        scores = groups * length**2
        softmax = ElementPass(scores, tensors=2, cycles=16)
        core: list[Action] = [MatrixProduct(length, size, length, groups), softmax]
        stored = scores * self._item
        if self._traits.dropout:
            core.append(ElementPass(scores, tensors=2.5, cycles=2))
            stored += scores * (self._item + 1)
        return (*core, MatrixProduct(length, length, size, groups)), stored

    def _feed_forward(self) -> ModelBlock:
        model, division = self._model, self._division
        width = model.feed_forward // division.tensor
        widened = 2 * width if self._traits.gated else width
        experts = model.experts // division.expert
        tokens = self._tokens * model.experts_per_token  # Routing is even, so as many arrive as leave.
        each = ceil_div(tokens, experts)
        network = (
            self._enter(tokens * model.hidden),
            MatrixProduct(each, model.hidden, widened, experts),
            ElementPass(tokens * width, tensors=1 + widened / width, cycles=16),
            MatrixProduct(each, width, model.hidden, experts),
            self._leave(tokens * model.hidden),
        )
        matrices = experts * model.hidden * (widened + width)
        stored = tokens * (widened + width) * self._item
        if model.experts == 1:
            return self._around((self._norm(), *network, self._residual()), matrices, widened, stored)

        routed = self._held * model.experts_per_token
        router = MatrixProduct(self._held // model.hidden, model.hidden, model.experts)
        sort = ElementPass(routed, tensors=2, cycles=2)
        holders = RankAxis("expert", division.expert)
        swap = PlannedCollective(holders, "all_to_all", routed * self._item, opposite="all_to_all")
        forward = (self._norm(), router, sort, swap, *network, swap, sort, self._residual())
        block = self._around(forward, matrices, experts * widened, stored + 2 * routed * self._item)
        gates = model.hidden * model.experts
        return replace(
            block, parameters=block.parameters + gates, in_experts=matrices, unsplit=block.unsplit + gates
        )

    def _head(self) -> ModelBlock:
        model, division = self._model, self._division
        tokens = self._tokens
        unsplit = self._norm_parameters
        parameters = 0 if model.tied and not division.pipelined else self._words * model.hidden
        forward: list[Action] = [self._norm(), self._enter(self._whole)]
        if self._traits.masked:
            tokens = max(round(tokens * _MASKED_SHARE), 1)
            forward.append(MatrixProduct(tokens, model.hidden, model.hidden))
            unsplit += model.hidden * (model.hidden + 1)
            parameters += self._words
        logits = tokens * self._words
        forward += [
            MatrixProduct(tokens, model.hidden, self._words),
            ElementPass(logits, tensors=2 * FLOAT32_BYTES / self._item, cycles=32),  # The loss, in float32.
        ]
        reduction = PlannedCollective(self._tensor_group, "all_reduce", tokens * FLOAT32_BYTES)
        forward += [reduction] * _LOSS_REDUCTIONS
        stored = 2 * self._held * self._item + logits * FLOAT32_BYTES
        return ModelBlock(parameters + unsplit, tuple(forward), stored, unsplit=unsplit)

    def _around(
        self, forward: tuple[Action, ...], matrices: int, split_biases: int, stored: int
    ) -> ModelBlock:
        """A block, with what its norm and its residual connection add to the figures of its split work."""
        split = matrices
        unsplit = self._norm_parameters
        if self._traits.biases:
            split += split_biases
            unsplit += self._model.hidden
        stored += 2 * self._held * self._item + self._mask_bytes
        return ModelBlock(split + unsplit, forward, stored, unsplit=unsplit)

    def _norm(self) -> ElementPass:
        return ElementPass(self._held, tensors=2, cycles=6)

    def _residual(self) -> ElementPass:
        return ElementPass(self._held, tensors=3.5 if self._traits.dropout else 3, cycles=4)

    def _enter(self, elements: int) -> PlannedCollective:
        """Before split work. Each device needs the whole input, and finds a part of its gradient."""
        nbytes = elements * self._item
        if self._division.sequence_parallel:
            return PlannedCollective(self._tensor_group, "all_gather", nbytes, opposite="reduce_scatter")
        return PlannedCollective(self._tensor_group, "", nbytes, opposite="all_reduce")

    def _leave(self, elements: int) -> PlannedCollective:
        """After split work, whose partial results are summed. It mirrors `_enter`."""
        return self._enter(elements).gradient()[0]
