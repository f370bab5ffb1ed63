"""A system, and its what-ifs."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from gclsim_core.errors import InputError
from gclsim_core.names import abridged, shown
from topology.interconnect import Interconnect
from topology.names import find_node
from topology.parameters import OPTIONAL, checked_count, checked_quantity
from topology.wiring import MAX_DEVICES

if TYPE_CHECKING:
    import networkx as nx

__all__ = ["System"]


class System(Interconnect):
    """Devices and the links between them. It never changes: each `with_` method returns another.

    `topology.system` finds one by its name or its file; builders such as `topology.pod` make others.

    Examples
    --------
    >>> pod = topology.system("pod16")
    >>> transfer = [(0, 2, 2**20)]
    >>> round(pod.with_slow_link(0, 2, 0.5).exchange_time(transfer) / pod.exchange_time(transfer), 1)
    2.0
    """

    @cached_property
    def graph(self) -> "nx.MultiDiGraph":
        """A read-only networkx graph. Its nodes are numbers, devices first, and its edge keys link ids."""
        import networkx as nx

        wiring, links = self.wiring, self.links
        graph = nx.MultiDiGraph(name=self.name)
        for node in range(wiring.num_nodes):
            graph.add_node(node, name=wiring.node_name(node), **wiring.node_attributes(node))
        columns = (links.source, links.target, links.rate, links.latency, links.kind, links.failed)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        for key, (a, b, rate, latency, kind, failed) in enumerate(rows):
            graph.add_edge(a, b, key, bandwidth=rate, latency=latency, kind=kind, failed=failed)
        return nx.freeze(graph)

    def node(self, which: int | str) -> int:
        """The number of a node, from its number or its name."""
        return find_node(self.wiring, which, self.name)

    def _links_between(self, a: int | str, b: int | str) -> np.ndarray:
        links = self.links
        here, there = self.node(a), self.node(b)
        if not len(found := links.between(here, there)):
            near = abridged([*map(links.node_name, np.unique(links.target[links.source == here]).tolist())])
            ends = links.node_name(here), links.node_name(there)
            raise InputError(
                f"no link joins {ends[0]} and {ends[1]}; {ends[0]} has links to {near or 'nothing'}"
            )
        return found

    def with_parameters(self, /, **values: float | str) -> "System":
        """The same system with some of its `parameters` changed, and taken as certain.

        Parameters
        ----------
        **values
            By name. A number is in seconds or bytes per second, and text may carry its own unit.

        Raises
        ------
        InputError
            If the system has no such parameter, or a value is out of range.

        Examples
        --------
        >>> topology.system("pod16").with_parameters(step_overhead="2 us").step_overhead
        2e-06
        """
        known = {**OPTIONAL, **self.parameters}
        if unknown := values.keys() - known.keys():
            names = ", ".join(dict.fromkeys([*self.parameters, *OPTIONAL]))
            raise InputError(f"{self.name} has no parameter {min(unknown)!r}; it has {names}")
        parameters = self.parameters.replacing(*(known[name].set_to(value) for name, value in values.items()))
        wiring = self.wiring
        if self.ladder and "reach" in values:
            reach = parameters["reach"].value
            wiring = replace(self.ladder, reach=None if math.isinf(reach) else int(reach))
        return replace(self, wiring=wiring, parameters=parameters)

    def with_nodes(self, nodes: int) -> "System":
        """A cluster with so many nodes of the same sort. Resize it before adding other what-ifs."""
        nodes = checked_count("nodes", nodes, MAX_DEVICES)
        wiring = self.wiring.resized(nodes)
        if wiring is None:
            raise InputError(
                f"only a cluster has nodes to add or take away, and {self.name} is {self.wiring.summary()}"
            )
        if wiring == self.wiring:
            return self
        if self.slowed or self.failed_links or self.delays:
            raise InputError(f"{self.name} has slow links, failed links or late devices; resize it first")
        name = re.sub(r" x \d+$", "", self.name)
        return replace(self, name=f"{name} x {nodes}" if nodes > 1 else name, wiring=wiring)

    def with_slow_link(self, a: int | str, b: int | str, factor: float) -> "System":
        """Multiply the rate of every link between two nodes, both ways. A factor of 0.5 halves it."""
        return self.with_slow_link_id(self._links_between(a, b), factor)

    def with_slow_link_id(self, link: ArrayLike, factor: float) -> "System":
        """Multiply the rate of one of `links` (or of several), in its one direction."""
        what = "the factor on a link's rate"
        factor = checked_quantity(what, factor, "")
        slowed = dict(self.slowed)
        for one in np.array(link, object).ravel():
            if isinstance(one, bool) or not isinstance(one, Integral) or not 0 <= int(one) < len(self.links):
                raise InputError(
                    f"{self.name} has no link {shown(one)}; its link ids are 0 to {len(self.links) - 1}"
                )
            slowed[int(one)] = checked_quantity(what, slowed.get(int(one), 1.0) * factor, "")
        return replace(self, slowed=tuple(sorted(slowed.items())))

    def with_failed_link(self, a: int | str, b: int | str) -> "System":
        """Fail every link between two nodes, both ways. Routes that used them go the shortest way round.

        Raises
        ------
        InputError
            If no link joins the two, or some device could then no longer reach another.
        """
        return self.with_failed_links([(a, b)])

    def with_failed_links(self, pairs: Iterable[tuple[int | str, int | str]]) -> "System":
        """As `with_failed_link` for each pair of nodes, which on a large system is far quicker."""
        failed = set(self.failed_links)
        for a, b in pairs:
            link = self._links_between(a, b)[0]
            low, high = sorted((int(self.links.source[link]), int(self.links.target[link])))
            failed.add((low, high))
        return replace(self, failed_links=tuple(sorted(failed))).checked_whole() if failed else self

    def with_late(self, ipu: int | str, seconds: float | str) -> "System":
        """Have one device, by number or name, join every collective and start every send so much later."""
        if (node := self.node(ipu)) >= self.num_ipus:
            raise InputError(
                f"only {self.wiring.word}s can be late, and {self.wiring.node_name(node)} is not one"
            )
        delays = {**self.late, node: checked_quantity("the delay", seconds, "s")}
        return replace(self, delays=tuple(sorted(delays.items())))

    def checked_whole(self) -> "System":
        """This system, provided that every device can reach every other."""
        if len(parts := self._router.paths.parts()) == 1:
            return self
        named = (abridged([self.wiring.node_name(ipu) for ipu in part.tolist()]) for part in parts)
        listed = abridged([f"{{{names}}}" for names in named], " and ")
        raise InputError(
            f"{self.name} is cut into {len(parts)} parts that cannot all reach each other: {listed}"
        )
