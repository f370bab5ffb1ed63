"""Writes the API reference, beside this file, from the docstrings: `python docs/reference/generate.py`."""

import enum
import inspect
import pkgutil
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent
POPLIBS = (
    "popops popops.embedding popops.rearrange poplin popsparse popnn popnn.pooling popnn.lstm popnn.gru "
    "poprand poputil"
)
NOTICE = "<!-- Made from the docstrings by `python docs/reference/generate.py`. Edit those, and run it. -->"
SECTION = re.compile(r"^(\w+)\n-{3,}\n", re.M)
LINE_WIDTH = 110


@dataclass(frozen=True)
class Page:
    """One file of the reference."""

    name: str
    topic: str
    modules: tuple[str, ...]
    with_members: tuple[str, ...] = ()
    """The classes that users work with. Any other is listed with its first paragraph alone."""
    brief: bool = False
    """Whether each function gets only its first paragraph too, as those that mirror Graphcore's own do."""


PAGES = (
    Page(
        "gcl",
        "one collective: its values, time, proof and pictures",
        ("gcl",),
        ("Result", "Timing", "ScheduleBuilder", "Wire", "Codec", "Method", "CollectiveBalancedReorder"),
    ),
    Page("replicas", "running a function on every replica", ("replicas",), ("Cluster", "Comm", "Work")),
    Page("topology", "systems and their what-ifs", ("topology",), ("System",)),
    Page(
        "gclsim",
        "whole jobs: workloads, planned training steps and PyTorch scripts",
        ("gclsim.workloads", "gclsim.training", "gclsim.torch"),
        ("Workload", "Simulation", "TrainingStep", "Transformer", "MeasuredModel", "ScriptRun"),
    ),
    Page("viz", "pictures", ("viz",), ("Picture",)),
    Page(
        "poplar_core",
        "Poplar: graphs, tensors, programs and the engine",
        ("poplar_core", "poplar_core.numbers"),
        ("Graph", "Tensor", "Engine", "Target"),
        brief=True,
    ),
    Page(
        "poplibs_core",
        "PopLibs' operations",
        tuple(f"poplibs_core.{library}" for library in POPLIBS.split()),
        brief=True,
    ),
)


def index() -> str:
    rows = [f"| [`{page.name}`]({page.name}.md) | {page.topic} |" for page in PAGES]
    introduction = "These pages list the public names. `help(name)` in Python adds types and examples."
    table = "\n".join(["| Package | For |", "|---|---|", *rows])
    return "\n\n".join([NOTICE, "# API reference", introduction, table]) + "\n"


def text_of(page: Page) -> str:
    blocks = [NOTICE, f"# Reference: {page.name}"]
    for name in page.modules:
        blocks += module_blocks(page, name)
    return "\n\n".join(filter(None, blocks)) + "\n"


def module_blocks(page: Page, module_name: str) -> Iterator[str]:
    """Entries in full, with links to them, and then a line for each of the other names."""
    module = pkgutil.resolve_name(module_name)
    public = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    classes = {name: value for name, value in public.items() if inspect.isclass(value)}
    functions = {name: value for name, value in public.items() if inspect.isroutine(value)}
    constants = [name for name in public if name.isupper()]
    in_full = {} if page.brief else dict(functions)
    in_full |= {name: value for name, value in classes.items() if name in page.with_members}

    yield f"## {module_name}"
    yield first_paragraph(module)
    yield ", ".join(f"[`{name}`](#{(module_name + name).replace('.', '').lower()})" for name in in_full)
    for name, value in in_full.items():
        yield f"### {module_name}.{name}"
        yield f"```\n{wrapped(name, arguments_of(value))}\n```"
        yield markdown(docstring_of(value))
        if inspect.isclass(value):
            yield "\n".join(line_for(*member) for member in members_of(value))
    for heading, values in (("Functions", functions), ("Classes", classes)):
        if lines := [line_for(name, value) for name, value in values.items() if name not in in_full]:
            yield f"### {heading} of {module_name}"
            yield "\n".join(lines)
    if constants:
        yield "Constants: " + ", ".join(f"`{name}`" for name in constants) + "."


def members_of(cls: type) -> Iterator[tuple[str, Any]]:
    for name, member in inspect.getmembers(cls):
        is_attribute = isinstance(member, property | cached_property)
        if not name.startswith("_") and (
            is_attribute or inspect.isfunction(member) or inspect.ismethod(member)
        ):
            yield name, member


def line_for(name: str, value: Any) -> str:
    summary = first_paragraph(value)
    if inspect.isclass(value) and issubclass(value, enum.Enum):
        summary += " One of " + ", ".join(f"`{member.name}`" for member in value) + "."
    elif callable(value) and not (inspect.isclass(value) and issubclass(value, Exception)):
        name += f"({', '.join(arguments_of(value))})"
    return f"- `{name}`: {summary.strip()}" if summary else f"- `{name}`"


def arguments_of(function: Any) -> list[str]:
    """A function's parameters, with their defaults and without their types."""
    written: list[str] = []
    for name, parameter in inspect.signature(function).parameters.items():
        if name == "self" or name.startswith("_"):
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and not any(each.startswith("*") for each in written):
            written.append("*")
        bare = parameter.replace(annotation=parameter.empty, default=parameter.empty)
        has_default = parameter.default is not parameter.empty
        written.append(f"{bare}={spelt(parameter.default)}" if has_default else str(bare))
    return written


def spelt(default: Any) -> str:
    if isinstance(default, enum.Enum):
        return f"{type(default).__name__}.{default.name}"
    if isinstance(default, float):
        return f"{default:g}"
    return repr(default) if default is None or isinstance(default, str | int | tuple) else "..."


def wrapped(name: str, arguments: list[str]) -> str:
    lines = [f"{name}("]
    for argument in arguments:
        if len(lines[-1]) + len(argument) + 1 > LINE_WIDTH:
            lines.append("    ")
        lines[-1] += f"{argument}, "
    return "\n".join(line.rstrip() for line in lines).removesuffix(",") + ")"


def docstring_of(value: Any) -> str:
    """It is empty for a dataclass or a named tuple whose docstring is only the one that Python made up."""
    text = inspect.cleandoc(value.__doc__ or "")
    return "" if inspect.isclass(value) and text.startswith(f"{value.__name__}(") else text


def first_paragraph(value: Any) -> str:
    return " ".join(docstring_of(value).split("\n\n")[0].split())


def markdown(docstring: str) -> str:
    """A docstring in numpy's style, as Markdown. Its examples are left out."""
    description, *sections = SECTION.split(docstring)
    blocks = [description.strip()]
    for heading, body in zip(sections[::2], sections[1::2], strict=True):
        if heading in ("Parameters", "Attributes", "Raises"):
            items = [item.partition("\n") for item in re.split(r"\n+(?=\S)", body.strip())]
            lines = [f"- `{name}`: {' '.join(meaning.split())}" for name, _, meaning in items]
            blocks += [f"**{heading}**", "\n".join(lines)]
        elif heading != "Examples":
            meaning = re.sub(r"\A\S.*\n +", "", body)  # A line above indented text is only a type.
            blocks.append(f"**{heading}:** {' '.join(meaning.split())}")
    return "\n\n".join(blocks)


def files() -> dict[Path, str]:
    return {FOLDER / "README.md": index()} | {FOLDER / f"{page.name}.md": text_of(page) for page in PAGES}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, encoding="utf-8")
