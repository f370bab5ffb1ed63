"""GraphViz files, plots and the HTML report, from a system and plain data.

Each name loads on first use, from the module that __init__.pyi gives.
"""

from gclsim_core.packages import lazy_exports

__getattr__, __dir__, __all__ = lazy_exports(__name__, __file__)
