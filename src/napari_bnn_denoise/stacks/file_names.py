"""The axes that a folder's names span, such as time and channel in `cell_t03_DAPI`."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from .axes import UNKNOWN

DECIMAL, WHOLE = r"(\d+(?:\.\d+)?)", r"(\d+)"
_WORDS = {"T": "t tp time frame", "Z": "z slice", "C": "c ch channel w", "R": "s p pos position xy"}
NAMED_AXES = {word: axis for axis, words in _WORDS.items() for word in words.split()}
WITHIN_A_TIME = ("-", ".", ":", "t", "h", "m", "min")  # as in 2024-01-01T10-00 or 01h15m
TEXT = "text"


class _Field(NamedTuple):
    values: list[tuple[Any, ...]]  # one for each name
    kind: str  # an axis letter, or TEXT

    @property
    def size(self) -> int:
        return len(set(self.values))


def counting(name: str) -> tuple[Any, ...]:
    """A sorting key that puts 2 before 10."""
    return tuple(int(part) if index % 2 else part for index, part in enumerate(re.split(WHOLE, name)))


def arrange(names: list[str], taken: str) -> tuple[list[int], tuple[int, ...], str]:
    """The order of the names, and the sizes and letters of their axes."""
    varying = [field for field in _fields([name.lower() for name in names]) if field.size > 1]
    # A field that differs in every name is a counter or a clock, and the others may still form a grid.
    fields = _independent([field for field in varying if field.size < len(names)])
    counters = [field for field in varying if field.size == len(names)]
    if counters and fields and all(field.kind != UNKNOWN for field in fields):
        fields = [*_turns(counters[0], fields), *fields]
    grid = tuple(field.size for field in fields)
    distinct = len(set(zip(*(field.values for field in fields), strict=True))) == len(names)
    if distinct and math.prod(grid) > len(names) and any(field.kind in _WORDS for field in fields):
        raise ValueError(
            f"Names such as {names[0]} span {' × '.join(map(str, grid))} files, but there are {len(names)}. "
            "Add the missing files, or remove the incomplete time point."
        )
    if distinct and math.prod(grid) == len(names):
        kinds = [field.kind.replace(TEXT, "C") for field in fields]
    else:
        fields, grid = varying, (len(names),)
        kinds = [fields[0].kind if len(fields) == 1 and fields[0].kind != TEXT else UNKNOWN]
    letters = ""
    for kind in kinds:
        letters += UNKNOWN if kind in taken + letters else kind
    return sorted(range(len(names)), key=lambda number: [field.values[number] for field in fields]), grid, letters


def _turns(counter: _Field, fields: list[_Field]) -> list[_Field]:
    """The axis that a running number hides where the fields take turns, as in `000_DAPI`, `001_GFP`, `002_DAPI`."""
    ordered = sorted(zip(counter.values, *(field.values for field in fields), strict=True))
    kinds = [row[1:] for row in ordered]
    period = len(set(kinds))
    turns = {row[0]: (number // period,) for number, row in enumerate(ordered)}
    field = _Field([turns[count] for count in counter.values], counter.kind.replace(TEXT, UNKNOWN))
    return [field] if field.size > 1 and kinds[period:] == kinds[:-period] else []


def _independent(fields: list[_Field]) -> list[_Field]:
    """Without those that an earlier one determines, as a channel's number does its name."""
    kept: list[_Field] = []
    for field in fields:
        if all(len(set(zip(field.values, other.values, strict=True))) > other.size for other in kept):
            kept.append(field)
    return kept


def _fields(names: list[str], separators: str = "[_ ]+") -> Iterator[_Field]:
    """Word by word. Where some names have more words, those between the alike ends count as one."""
    split = [re.split(separators, name) for name in names]
    if len(set(map(len, split))) > 1:
        fewest = min(map(len, split))
        start = min(_alike_words(split), fewest - 1)
        end = min(_alike_words([words[::-1] for words in split]), fewest - 1 - start)
        split = [
            [*words[:start], " ".join(words[start : len(words) - end]), *words[len(words) - end :]] for words in split
        ]
    before = ""
    for words in zip(*split, strict=True):
        if _alike(words):
            yield from _numbers(words, before)
        elif separators != "-":
            yield from _fields(list(words), "-")
        else:
            yield _Field(list(map(counting, words)), TEXT)
        before = words[0]


def _alike_words(split: list[list[str]]) -> int:
    return len(list(itertools.takewhile(_alike, zip(*split, strict=False))))


def _alike(words: tuple[str, ...]) -> bool:
    """Whether they differ only in their numbers."""
    return len({re.sub(f"-?{DECIMAL}", "0", word) for word in words}) == 1


def _numbers(words: tuple[str, ...], before: str) -> list[_Field]:
    fractions = [digits for word in words for digits in re.findall(r"\d\.(\d+)", word)]
    counted = len(set(map(len, fractions))) > 1 and any(len(digits) > 1 and digits[-1] == "0" for digits in fractions)
    pattern = WHOLE if counted and len(fractions) % len(words) == 0 else DECIMAL  # 1.9 and then 1.10
    columns, fields = list(zip(*(re.split(pattern, word) for word in words), strict=False)), list[_Field]()
    for texts, digits in zip(columns[::2], columns[1::2], strict=False):
        signed = len(set(texts)) > 1  # a dash that all the names have is no minus
        signs = (-1 if signed and text.endswith("-") else 1 for text in texts)
        numbers = [(sign * float(number),) for sign, number in zip(signs, digits, strict=True)]
        label = re.split(r"[^a-z]+", texts[0].rstrip("-"))[-1]
        if fields and fields[-1].kind == UNKNOWN and texts[0] in WITHIN_A_TIME:
            fields[-1] = _Field([a + b for a, b in zip(fields[-1].values, numbers, strict=True)], UNKNOWN)
        else:
            fields.append(_Field(numbers, NAMED_AXES.get(label or ("" if fields else before), UNKNOWN)))
    return fields
