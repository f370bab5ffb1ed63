from .analysis import (
    Bound,
    Comparison,
    Explanation,
    Sweep,
    compare,
    explain,
    heat_map,
    lower_bound,
    sweep,
    timeline,
    write_graphs,
    write_report,
    write_trace,
)
from .analysis.accuracy import Accuracy, accuracy
from .analysis.checking import InconclusiveWarning, count_wrong
from .analysis.reference import reference
from .analysis.synthesizing import synthesize
from .arrays import (
    Result,
    all_gather,
    all_reduce,
    all_to_all,
    broadcast,
    gather,
    reduce,
    reduce_scatter,
    run,
    scatter,
)
from .calibration import Calibration, calibrate
from .calls.call import Call
from .collectives.declarations import Collective
from .collectives.operators import CollectiveOperator, to_popops_operation
from .errors import GclSimError, InputError, OutOfReachError, ScheduleError, TooLargeError
from .graph.balanced_reorder import CollectiveBalancedReorder
from .graph.chunks import Chunk, Chunks, concat_chunks
from .graph.cross_replica import (
    all_gather_cross_replica,
    all_gather_to_destination_cross_replica,
    all_reduce_cross_replica,
    all_reduce_in_place_cross_replica,
    all_reduce_to_destination_cross_replica,
    all_to_all_cross_replica,
    broadcast_cross_replica,
    reduce_scatter_cross_replica,
    reduce_scatter_to_destination_cross_replica,
)
from .graph.host_rearrangement import CollectiveBalancedHostRearrangement
from .graph.tile_allocation import get_min_io_tiles, per_ipu_tiles
from .graph.within_replica import (
    all_gather_within_replica,
    all_reduce_within_replica,
    reduce_scatter_within_replica,
)
from .groups.comm_group import CommGroup, CommGroupType
from .methods import Method, methods_for, register_method
from .planning.preparation import prepare
from .planning.prepared import Prepared
from .prediction import predict
from .schedules.builder import ScheduleBuilder
from .schedules.files import load_schedule, save_schedule
from .schedules.plan import Plan
from .schedules.schedule import Schedule
from .schedules.verify import verify
from .timing.timing import Timing
from .wires import Codec, Wire

__all__ = [
    "Accuracy",
    "Bound",
    "Calibration",
    "Call",
    "Chunk",
    "Chunks",
    "Codec",
    "Collective",
    "CollectiveBalancedHostRearrangement",
    "CollectiveBalancedReorder",
    "CollectiveOperator",
    "CommGroup",
    "CommGroupType",
    "Comparison",
    "Explanation",
    "GclSimError",
    "InconclusiveWarning",
    "InputError",
    "Method",
    "OutOfReachError",
    "Plan",
    "Prepared",
    "Result",
    "Schedule",
    "ScheduleBuilder",
    "ScheduleError",
    "Sweep",
    "Timing",
    "TooLargeError",
    "Wire",
    "accuracy",
    "all_gather",
    "all_gather_cross_replica",
    "all_gather_to_destination_cross_replica",
    "all_gather_within_replica",
    "all_reduce",
    "all_reduce_cross_replica",
    "all_reduce_in_place_cross_replica",
    "all_reduce_to_destination_cross_replica",
    "all_reduce_within_replica",
    "all_to_all",
    "all_to_all_cross_replica",
    "broadcast",
    "broadcast_cross_replica",
    "calibrate",
    "compare",
    "concat_chunks",
    "count_wrong",
    "explain",
    "gather",
    "get_min_io_tiles",
    "heat_map",
    "load_schedule",
    "lower_bound",
    "methods_for",
    "per_ipu_tiles",
    "predict",
    "prepare",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_cross_replica",
    "reduce_scatter_to_destination_cross_replica",
    "reduce_scatter_within_replica",
    "reference",
    "register_method",
    "run",
    "save_schedule",
    "scatter",
    "sweep",
    "synthesize",
    "timeline",
    "to_popops_operation",
    "verify",
    "write_graphs",
    "write_report",
    "write_trace",
]
