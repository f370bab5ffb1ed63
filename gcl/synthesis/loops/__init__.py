"""The three inner loops of synthesis, compiled by numba. They are imported only when a search runs.

They take the network as a `HopTable`, whose fields give `first`, `link` and `weight` their meanings here.
Nothing here is random, and nothing depends on the clock, so a search always gives the same answer.
"""
