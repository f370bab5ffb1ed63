from .copy_maps import write_copy_maps
from .floor_plan import check_drawable
from .hardware import draw_heat_map, draw_system
from .picture import Picture, check_picture_format
from .plot import Plot, Series, check_plot_format
from .report.bars import TimeBars
from .report.link_loads import LinkLoads
from .report.page import PagePart, Table, write_page
from .report.stepper import Stepper, StepView
from .report.timeline import TimelineView
from .scaling import ScalingPlot, ScalingPoint
from .traffic import draw_copy_map

__all__ = [
    "LinkLoads",
    "PagePart",
    "Picture",
    "Plot",
    "ScalingPlot",
    "ScalingPoint",
    "Series",
    "StepView",
    "Stepper",
    "Table",
    "TimeBars",
    "TimelineView",
    "check_drawable",
    "check_picture_format",
    "check_plot_format",
    "draw_copy_map",
    "draw_heat_map",
    "draw_system",
    "write_copy_maps",
    "write_page",
]
