"""Pixel sizes, time steps and channel names, from the places where TIFF writers put them."""

import functools
import math
import re
from typing import Any
from xml.etree import ElementTree

import tifffile

from .calibration import OME_STEPS, Calibration, in_base_units

LARGEST_PIXEL = 50  # µm; a plain resolution tag that says more is a printer's setting


def read_calibration(tiff: tifffile.TiffFile, series: int, page: Any, channels: int) -> Calibration:
    pixel = {axis: 1 / size if size else 0 for axis, size in zip("XY", page.resolution, strict=True)}
    printed = {2: 25_400, 3: 1e4, 4: 1e3, 5: 1}.get(page.resolutionunit, 0)
    steps = {axis: size * printed for axis, size in pixel.items() if size * printed < LARGEST_PIXEL}
    names: list[str] = []
    if tiff.is_ome:
        found, names = _ome(tiff.ome_metadata or "", series)
    elif tiff.is_lsm:
        info = tiff.lsm_metadata or {}
        found = {axis: in_base_units(axis, info.get(f"VoxelSize{axis}"), "m") for axis in "XYZ"}
        found["T"] = in_base_units("T", info.get("TimeIntervall"), "s")
        names = list(info.get("ChannelColors", {}).get("ColorNames", []))
    elif tiff.is_stk:
        info = tiff.stk_metadata or {}
        unit = info.get("CalibrationUnits") if info.get("SpatialCalibration") else None
        found = {axis: in_base_units(axis, info.get(f"{axis}Calibration"), unit) for axis in "XY"}
        found["Z"] = in_base_units("Z", next(iter(info.get("ZDistance", [])), None), "um")
    elif tiff.is_imagej:
        found, names = _imagej(tiff.imagej_metadata or {}, pixel, channels)
    elif tiff.is_scanimage:
        rate = re.search(r"(?:acq\.frameRate|scanFrameRate)\s*=\s*([\d.]+)", page.description + page.software)
        found = {"T": 1 / float(rate[1]) if rate and float(rate[1]) else 0}
    else:
        found = {}
    if tiff.is_micromanager:
        summary = (tiff.micromanager_metadata or {}).get("Summary", {})
        names = names or list(summary.get("ChNames", []))
        keys = (
            ("X", "PixelSize_um", "um"),
            ("Y", "PixelSize_um", "um"),
            ("Z", "z-step_um", "um"),
            ("T", "Interval_ms", "ms"),
        )
        found |= {axis: in_base_units(axis, summary.get(key), unit) for axis, key, unit in keys if not found.get(axis)}
    steps |= {axis: step for axis, step in found.items() if step}
    named = len(names) == channels and all(names)
    return Calibration({axis: step for axis, step in steps.items() if step}, tuple(map(str, names)) if named else ())


@functools.lru_cache(1)  # a plate's file asks once for each of its thousands of images
def _ome_images(xml: str) -> list[ElementTree.Element]:
    try:
        return ElementTree.fromstring(xml).findall("{*}Image/{*}Pixels")
    except ElementTree.ParseError:  # tifffile then reads the pages as a plain TIFF
        return []


def count_ome_planes(xml: str) -> int:
    """What the metadata claim, for all images together."""
    return sum(math.prod(int(pixels.get(f"Size{axis}", 1)) for axis in "TZC") for pixels in _ome_images(xml))


def _ome(xml: str, series: int) -> tuple[dict[str, float], list[str]]:
    images = _ome_images(xml)
    if series >= len(images):
        return {}, []
    pixels = images[series]
    steps = {
        axis: in_base_units(axis, pixels.get(key), pixels.get(f"{key}Unit", "s" if axis == "T" else "um"))
        for axis, key in OME_STEPS.items()
    }
    return steps, [channel.get("Name", "") for channel in pixels.findall("{*}Channel")]


def _imagej(info: dict[str, Any], pixel: dict[str, float], channels: int) -> tuple[dict[str, float], list[str]]:
    unit = info.get("unit")
    steps = {
        "X": in_base_units("X", pixel["X"], unit),
        "Y": in_base_units("Y", pixel["Y"], info.get("yunit", unit)),
        "Z": in_base_units("Z", info.get("spacing"), info.get("zunit", unit)),
        "T": in_base_units("T", info.get("finterval"), info.get("tunit", "s")),
    }
    # ImageJ labels planes, not channels. Labels that repeat with the channels are their names; notes follow below.
    labels = info.get("Labels", [])
    labels = [label.partition("\n")[0] for label in ([labels] if isinstance(labels, str) else labels)]
    return steps, labels[:channels] if labels == labels[:channels] * (len(labels) // channels) else []
