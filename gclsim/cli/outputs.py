"""The files that flags ask for: a timing's pictures, and a table's CSV and plot."""

from dataclasses import dataclass
from pathlib import Path

import gcl.analysis
from gclsim.cli.terminal import Say
from gclsim_core.errors import InputError
from gclsim_core.files import write_text
from gclsim_core.garbage import without_garbage_collection
from gclsim_core.tables import Table
from topology import System

__all__ = ["PictureFlags", "SheetFlags", "listing"]


@dataclass(frozen=True)
class PictureFlags:
    """The pictures of one collective that were asked for."""

    graphs: Path | None
    render: str | None
    heat_map: Path | None
    trace: Path | None
    report: Path | None

    def check(self, system: System) -> None:
        """Refuse now what could not be drawn after the work."""
        if self.render and not self.graphs:
            raise InputError("--render puts pictures beside the .gv files, so it needs --graphs DIR")
        if self.graphs or self.heat_map or self.report:
            import viz

            viz.check_drawable(system, every_device=bool(self.graphs or self.report))

    def write(self, explanation: "gcl.analysis.Explanation", say: Say, *notes: Table) -> list[Path]:
        """Returns the files. The report has the `notes` under its summary."""
        timing = explanation.timing
        files = []
        if self.graphs:
            say("drawing the copy maps")
            files += gcl.analysis.write_graphs(timing, self.graphs, self.render)
            if self.render not in (None, "gv"):
                files += [path.with_suffix(f".{self.render}") for path in files]
        if self.heat_map:
            files.append(gcl.analysis.heat_map(timing).save(self.heat_map))
        if self.trace:
            files.append(gcl.analysis.write_trace(timing, self.trace))
        if self.report:
            from gcl.analysis.report import write_explanation

            say("timing every method for the report")
            with without_garbage_collection():
                files.append(write_explanation(explanation, self.report, notes))
        return files


@dataclass(frozen=True)
class SheetFlags:
    """The files of a sweep or a comparison that were asked for."""

    csv: Path | None
    plot: Path | None

    def write(self, result: "gcl.analysis.Sweep | gcl.analysis.Comparison") -> None:
        if self.csv:
            write_text(self.csv, result.table().csv())
        if self.plot:
            result.plot().save(self.plot)


def listing(files: list[Path]) -> str:
    """The files that a command wrote, as it prints them."""
    shown = files if len(files) <= 10 else [*files[:3], f"... and {len(files) - 7} more", *files[-4:]]
    return str(Table((), [[name] for name in shown], "Wrote")) if files else ""
