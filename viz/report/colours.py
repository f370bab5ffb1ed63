"""The colour of each thing that time is spent on."""

from collections.abc import Iterable, Mapping
from itertools import cycle

from viz.picture import LegendKey

__all__ = ["colours_of", "shades_by_name"]

# The first of each is for the category as a whole, and the others for its commonest names.
_SHADES = {
    "compute": ("#8fd3b6", "#4fb08c", "#c9e8a0"),
    "collective": ("#7fb0ef", "#4f86d6", "#8ed8e6", "#b9c4f5"),
    "transfer": ("#f6c667", "#e9a23b", "#f7e3a1"),
    "host": ("#b494dc",),
    "late": ("#e0607e",),
    "loop": ("#cbb9a8",),
    "wait": ("#d5dce4",),
    "phase": ("#e3ecf8",),
    "step": ("#c9dbf3",),
    "latency": ("#f6c667",),
    "bandwidth": ("#5b9bea",),
    "overhead": ("#ef8f7d",),
    "reduction": ("#b494dc",),
    "casts": ("#7cc7cf",),
    "exposed communication": ("#5b9bea",),
    "idle": ("#d5dce4",),
    "bubble": ("#d5dce4",),
}
_SPARE = ("#5b9bea", "#f6c667", "#ef8f7d", "#7cc7cf", "#e6a4c8", "#cbb9a8")
_LEAST_SHARE = 0.05  # Of its category's time, for a name to have a shade of its own.
_LONGEST_NAME = 40


def colours_of(categories: Iterable[str]) -> dict[str, str]:
    """Those that have no colour of their own take the spare ones in turn."""
    spare = cycle(_SPARE)
    return {each: _SHADES[each][0] if each in _SHADES else next(spare) for each in dict.fromkeys(categories)}


def shades_by_name(seconds: Mapping[tuple[str, str], float]) -> dict[tuple[str, str], LegendKey]:
    """A key for each (category, name). The names that take most of a category's time have their own."""
    keys: dict[tuple[str, str], LegendKey] = {}
    for category, colour in colours_of(category for category, _ in seconds).items():
        names = {name: time for (other, name), time in seconds.items() if other == category}
        least = _LEAST_SHARE * sum(names.values())
        longest = [name for name in sorted(names, key=lambda name: -names[name]) if names[name] >= least]
        shades = _SHADES.get(category, ())[1:] if len(names) > 1 else ()
        own = {
            name: LegendKey(name[:_LONGEST_NAME], [shade])
            for name, shade in zip(longest, shades, strict=False)
        }
        rest = LegendKey(f"other {category}" if own else category, [colour])
        keys |= {(category, name): own.get(name, rest) for name in [*own, *names]}
    return keys
