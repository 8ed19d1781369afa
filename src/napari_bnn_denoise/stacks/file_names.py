"""The axes that a folder's names span, such as time and channel in `cell_t03_DAPI`."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from .axes import UNKNOWN

NUMBER = r"(\d+(?:\.\d+)?)"
_WORDS = {"T": "t tp time frame", "Z": "z slice", "C": "c ch channel w", "R": "s p pos position xy"}
NAMED_AXES = {word: axis for axis, words in _WORDS.items() for word in words.split()}


class _Field(NamedTuple):
    values: list[Any]  # one for each name
    letter: str


def arrange(names: list[str], taken: str) -> tuple[list[int], tuple[int, ...], str]:
    """The order of the names, and the sizes and letters of their axes. Names without a pattern keep their order."""
    fields: list[_Field] = []
    for field in _fields(names):
        # A field that another one determines, as a name does its channel's number, is no further axis.
        if not any(
            len(set(zip(field.values, other.values, strict=True))) == len(set(other.values)) for other in fields
        ):
            fields += [field] * (len(set(field.values)) > 1)
    order = sorted(range(len(names)), key=lambda number: [field.values[number] for field in fields])
    grid, letters = tuple(len(set(field.values)) for field in fields), ""
    for field in fields:
        letters += UNKNOWN if field.letter in taken + letters else field.letter
    if math.prod(grid) == len(names):
        return order, grid, letters
    if set(letters) - {UNKNOWN} and len(names) not in grid:  # a field that differs in every name is a counter
        raise ValueError(
            f"Names such as {names[0]} span {' × '.join(map(str, grid))} files, but there are {len(names)}. "
            "Add the missing files, or remove the incomplete time point."
        )
    return order, (len(names),), UNKNOWN


def _fields(names: list[str]) -> Iterator[_Field]:
    """Word by word, for as long as the names have the same number of words."""
    split = [re.split(r"[_ ]+", name.lower()) for name in names]
    before = ""
    for words in zip(*split, strict=True) if len(set(map(len, split))) == 1 else ():
        yield from _fields_of_word(words, before)
        before = words[0]


def _fields_of_word(words: tuple[str, ...], before: str) -> Iterator[_Field]:
    pieces = [re.split(NUMBER, word) for word in words]
    if len({tuple(text.removesuffix("-") for text in split[::2]) for split in pieces}) > 1:
        parts = [word.split("-") for word in words]
        if len(set(map(len, parts))) == 1 < len(parts[0]):
            yield from _fields(["_".join(split) for split in parts])
        else:
            yield _Field(list(words), "C")
        return
    columns, fields = list(zip(*pieces, strict=True)), list[_Field]()
    for texts, digits in zip(columns[::2], columns[1::2], strict=False):
        signed = len(set(texts)) > 1  # a dash that all the names have is no minus
        numbers = [
            (-float(number) if signed and text.endswith("-") else float(number),)
            for text, number in zip(texts, digits, strict=True)
        ]
        label = re.split(r"[^a-z]+", texts[0].rstrip("-"))[-1]
        if fields and not label and fields[-1].letter == UNKNOWN:  # a date or a time of day
            fields[-1] = _Field([a + b for a, b in zip(fields[-1].values, numbers, strict=True)], UNKNOWN)
        else:
            fields.append(_Field(numbers, NAMED_AXES.get(label or ("" if fields else before), UNKNOWN)))
    yield from fields
