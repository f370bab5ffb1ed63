"""Laying trees and paths under congestion prices."""

import numpy as np

from gcl.synthesis.loops.loads import Array, add_load, on_first_call, set_prices
from gcl.synthesis.network import HopTable

__all__ = ["reroute"]

_IDLE_PRICE = 1e-3  # Of a link with no load, beside 1 for the busiest. It keeps paths from wandering.


@on_first_call
def reroute(
    hops: HopTable,
    unit: Array,
    load: Array,
    roots: Array,
    goals: Array,
    routes: Array,
    squarings: int,
    depth_penalty: float,
) -> None:
    """Take up each row of routes in turn, and lay it again where links are cheapest.

    With no columns of `goals`, `routes[i, 0]` is a spanning tree from `roots[i]`, as the hop that enters each
    node. Prim's algorithm grows it, with each level costing `depth_penalty` times the one above. Otherwise
    `routes[i, j]` is the cheapest path to `goals[i, j]`, last hop first. Both are padded with -1.
    """
    first, link, weight = hops.first, hops.link, hops.weight
    sender, receiver, first_out = hops.sender, hops.receiver, hops.first_of_node
    nodes = len(first_out) - 1
    spanning = goals.shape[1] == 0
    price = np.empty(len(load))
    key = np.empty(nodes)  # The least cost so far of joining each node.
    behind = np.empty(nodes)  # The penalty, for its depth, on a hop from each node.
    entered_by, reached = np.empty(nodes, np.int64), np.empty(nodes, np.int64)
    frontier = np.empty(nodes, np.int64)
    for row in range(len(roots)):
        for route in range(routes.shape[1]):
            for place in range(routes.shape[2]):
                if routes[row, route, place] >= 0:
                    add_load(load, first, link, weight, routes[row, route, place], -1.0)
                    routes[row, route, place] = -1
        set_prices(price, load, unit, squarings)
        for node in range(nodes):
            key[node], entered_by[node], reached[node] = np.inf, -1, 0
        root = roots[row]
        key[root], behind[root] = 0.0, 1.0
        frontier[0], waiting = root, 1
        while waiting:
            nearest, least = 0, np.inf
            for place in range(waiting):
                if key[frontier[place]] < least:
                    nearest, least = place, key[frontier[place]]
            node = frontier[nearest]
            waiting -= 1
            frontier[nearest] = frontier[waiting]
            reached[node] = 1
            for hop in range(first_out[node], first_out[node + 1]):
                onward = receiver[hop]
                if reached[onward]:
                    continue
                cost = 0.0
                for entry in range(first[hop], first[hop + 1]):
                    cost += (price[link[entry]] + (0.0 if spanning else _IDLE_PRICE)) * weight[entry]
                cost = cost * behind[node] if spanning else cost + key[node]
                if entered_by[onward] < 0:
                    frontier[waiting] = onward
                    waiting += 1
                elif cost >= key[onward]:
                    continue
                key[onward], entered_by[onward], behind[onward] = cost, hop, behind[node] * depth_penalty
        if spanning:
            for node in range(nodes):
                routes[row, 0, node] = entered_by[node]
                if node != root:
                    add_load(load, first, link, weight, entered_by[node], 1.0)
        for route in range(goals.shape[1]):
            node, place = goals[row, route], 0
            while node != root and place < routes.shape[2]:
                routes[row, route, place] = entered_by[node]
                add_load(load, first, link, weight, entered_by[node], 1.0)
                node = sender[entered_by[node]]
                place += 1
