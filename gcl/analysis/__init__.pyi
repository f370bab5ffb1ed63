from .bounds import Bound, lower_bound
from .comparisons import Comparison, Crossover, compare
from .explanation import Explanation, explain
from .pictures import heat_map, write_graphs
from .report import write_report
from .sweeps import Sweep, sizes_between, sweep
from .traces import timeline, write_trace

__all__ = [
    "Bound",
    "Comparison",
    "Crossover",
    "Explanation",
    "Sweep",
    "compare",
    "explain",
    "heat_map",
    "lower_bound",
    "sizes_between",
    "sweep",
    "timeline",
    "write_graphs",
    "write_report",
    "write_trace",
]
