"""Physical sizes, and the units that files spell them in."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

_LENGTHS = {
    "pm picometer": 1e-6,
    "å angstrom": 1e-4,
    "nm nanometer": 1e-3,
    "um micron micrometer": 1,
    "mm millimeter": 1e3,
    "cm centimeter": 1e4,
    "m meter": 1e6,
}
_TIMES = {"us microsecond": 1e-6, "ms msec millisecond": 1e-3, "s sec second": 1, "min minute": 60, "h hr hour": 3600}
MICROMETRES, SECONDS = (
    {name: size for names, size in table.items() for name in names.split()} for table in (_LENGTHS, _TIMES)
)
OME_STEPS = {"X": "PhysicalSizeX", "Y": "PhysicalSizeY", "Z": "PhysicalSizeZ", "T": "TimeIncrement"}


@dataclass(frozen=True)
class Calibration:
    """Steps along X, Y and Z in micrometres and along T in seconds, and the channels' names."""

    steps: dict[str, float] = field(default_factory=dict)
    channel_names: tuple[str, ...] = ()


def in_base_units(axis: str, value: Any, unit: Any) -> float:
    """Micrometres, or seconds along T; 0 if the value or the unit says nothing."""
    spelt = re.sub(r"\\u00b5|[µμ]", "u", str(unit).strip().lower()).replace("metre", "meter")
    singular = spelt.removesuffix("s") if len(spelt) > 2 else spelt
    try:
        step = abs(float(value)) * (SECONDS if axis == "T" else MICROMETRES)[singular]
    except (KeyError, TypeError, ValueError):
        return 0.0
    return step if math.isfinite(step) else 0.0
