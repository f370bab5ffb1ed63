"""Simulated time: operations on streams, the simulator that times them, and traces that show them.

    programs ─► matching ─► graph ─► cohorts ─► tasks ─► segments ─► events + sharing ─► history ─► result

Nothing here knows what a device or a collective algorithm is. A communication prices itself (prices.py).
"""
