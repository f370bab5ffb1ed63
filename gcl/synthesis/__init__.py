"""Schedules that are searched for, on any system.

`hops` turns a group's place on a system into a `network`. `routing` gives each chunk a tree or a path in it,
and `timetable` sorts the transfers into steps. `tree_search` and `path_search` try several ways to do both,
by the hill climbing in `climb`, and `assembly` writes the best one as an ordinary schedule.

Loads are in seconds per byte of a chunk: a link that carries three chunks at 50 GB/s has a load of 3 / 50e9.
A *quota* is the most load that any link may have in one step.
"""
