"""A collective between nodes, in a few rounds of batches between their leaders, with one node's bits."""

from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import numpy as np

from gcl.execution.copies import Copying
from gcl.execution.reduction import Reduction
from gclsim_core.ranks.protocol import Buffers, Move
from replicas.transport.layout import NOBODY, Channel, MemberLayout, Steps
from replicas.transport.partial_sums import Allocate, Batches, PartialSums
from replicas.transport.reduction_plan import SitePlan, plan_between_nodes

__all__ = ["Rounds", "exchange_between_nodes", "rounds_between_nodes"]

Rounds = Generator[Batches, Batches, None]

SMALL_BYTES = 2**15
"""Up to this size of input, sending it whole costs less than a second round."""


def exchange_between_nodes(
    channel: Channel, layout: MemberLayout, signature: str, news: list[Any], moves: Sequence[Rounds]
) -> Steps:
    """A leader's part, in which all the moves share each round. It returns the other leaders' `news`.

    That travels with the first round, which is held even if there is no move.
    """
    others = [(node, leader) for node, leader in enumerate(layout.leaders) if leader != layout.leader]
    sending = {rounds: next(rounds) for rounds in moves}
    their_news = []
    while True:
        for node, leader in others:
            batches = [each.get(node, []) for each in sending.values()]
            arrays = [array for batch in batches for array in batch]
            channel.send([leader], (signature, news, list(map(len, batches))), arrays)
        news = []
        received: dict[Rounds, Batches] = {rounds: {} for rounds in sending}
        for node, leader in others:
            (their_signature, told, lengths), payload = yield leader
            if their_signature != signature:
                yield NOBODY
            their_news += told
            remaining = iter(payload)
            for batches_in, length in zip(received.values(), lengths, strict=True):
                batches_in[node] = [next(remaining) for _ in range(length)]
        for rounds, batches_in in received.items():
            try:
                sending[rounds] = rounds.send(batches_in)
            except StopIteration:
                del sending[rounds]
        if not sending:
            return their_news


def rounds_between_nodes(
    move: Move, inputs: Buffers, outputs: Buffers, node_of: tuple[int, ...], here: int, allocate: Allocate
) -> Rounds:
    """Node `here`'s part in one move. It sees only its own members' buffers. Each yield is a round."""
    own = next(each for each in inputs if each is not None)
    if isinstance(move, Reduction) and own.nbytes > SMALL_BYTES and not move.reads_whole_tensors:
        plan = plan_between_nodes(move, node_of, here)
        return _send_partial_sums(PartialSums(move, plan, inputs, allocate), plan, outputs)
    if isinstance(move, Copying) and move.takes_shards:
        return _send_shards(move, inputs, outputs, node_of, here)
    return _send_inputs(move, inputs, outputs, node_of, here)


def _send_inputs(move: Move, inputs: Any, outputs: Buffers, node_of: tuple[int, ...], here: int) -> Rounds:
    wanted: dict[int, set[int]] = defaultdict(set)
    for replica, node in enumerate(node_of):
        wanted[node].update(move.sources(replica))
    received = yield {
        node: [inputs[source] for source in sorted(sources) if node_of[source] == here]
        for node, sources in wanted.items()
        if node != here
    }
    arriving, inputs = _in_turn(received), list(inputs)
    for source in sorted(wanted[here]):
        if node_of[source] != here:
            inputs[source] = next(arriving[node_of[source]])
    move.perform(inputs, outputs)


def _send_shards(move: Copying, inputs: Any, outputs: Any, node_of: tuple[int, ...], here: int) -> Rounds:
    """An all-to-all or a scatter: a node is sent only the span of each input that holds its own shards."""
    member = node_of.index(here)
    length = len(outputs[member]) // len(move.sources(member)) * move.groups.size  # of an input, if even
    sending: Batches = defaultdict(list)
    expected = []
    for row in move.rows:
        readers: dict[int, list[int]] = defaultdict(list)
        for rank, reader in enumerate(row):
            readers[node_of[reader]].append(rank)
        for giver, source in enumerate(move.sources(row[0])):
            for node, ranks in readers.items():
                first, last = move.piece(giver, ranks[0], length), move.piece(giver, ranks[-1], length)
                span = slice(first.start, last.stop)
                if node == here != node_of[source]:
                    expected.append((source, span))
                elif node != here == node_of[source]:
                    sending[node].append(inputs[source][span])
    arriving, inputs = _in_turn((yield sending)), list(inputs)
    for source, span in expected:
        inputs[source] = np.zeros(max(length, span.stop), outputs[member].dtype)
        inputs[source][span] = next(arriving[node_of[source]])
    move.perform(inputs, outputs)


def _send_partial_sums(sums: PartialSums, plan: SitePlan, outputs: Buffers) -> Rounds:
    """In each round, a node does the sums that it can, and sends on partial sums and finished chunks."""
    *exchanges, last = plan.rounds
    for turn in exchanges:
        sums.receive(turn, (yield sums.work(turn)))
    sums.work(last)
    sums.deliver(sums.results, outputs)


def _in_turn(batches: Batches) -> dict[int, Iterator[np.ndarray]]:
    return {node: iter(arrays) for node, arrays in batches.items()}
