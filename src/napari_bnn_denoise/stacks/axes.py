"""Axis letters: T time, Z depth, C channel, R position, Y, X, and S for the colours of RGB."""

LETTERS = "RTZCYXS"
WORDS = {"R": "position", "T": "time", "Z": "z", "C": "channel", "S": "colour"}
UNKNOWN = "Q"
MEANINGS = {"M": "R", "E": "C", "H": "C"}  # of tifffile's letters: mosaic tile, wavelength, lifetime
FEW = 4  # an unnamed axis this short is more likely channels than time


def parse_axes(text: str, shape: tuple[int, ...]) -> str:
    """Check the axes that a user gave. P is accepted for positions."""
    if not isinstance(text, str):
        raise TypeError(f"axes must be letters such as 'TYX', not {text!r}.")
    axes = text.strip().upper().replace("P", "R")
    if set(axes) - set(LETTERS) or len(set(axes)) < len(axes) or not {"Y", "X"} <= set(axes):
        raise ValueError(f"The axes {text!r} must hold Y and X, and may hold T, Z, C, S and R (positions), each once.")
    if len(axes) != len(shape):
        raise ValueError(
            f"The axes {text!r} name {len(axes)} dimensions, but the image has {len(shape)}: {shape}. "
            f"Give one letter for each, such as {guess_axes(shape)!r}."
        )
    return axes


def guess_axes(shape: tuple[int, ...], known: str | None = None) -> str:
    """Name the axes from the shape. `known` has the letters that a file gave, and Q elsewhere."""
    letters = list(known or _find_plane(shape))
    unknown = [index for index, letter in enumerate(letters) if letter == UNKNOWN]
    short = [index for index in unknown if 1 < shape[index] <= FEW]
    if short and "C" not in letters:
        letters[short[-1]] = "C"
    unknown = [index for index in unknown if letters[index] == UNKNOWN]
    spare = [letter for letter in "TZRCS" if letter not in letters]
    if len(unknown) > len(spare):
        raise ValueError(f"An image of shape {shape} has too many dimensions. Denoise one part of it at a time.")
    unknown.sort(key=lambda index: shape[index] == 1)
    if sum(shape[index] > 1 for index in unknown) > 2 and "R" in spare:
        spare.insert(0, spare.pop(spare.index("R")))
    for index, letter in zip(unknown, spare, strict=False):
        letters[index] = letter
    return "".join(letters)


def from_tifffile(axes: str, meanings: dict[str, str] | None = None) -> str:
    """Our letters for tifffile's, with Q for those that say nothing or repeat."""
    known = {letter: letter for letter in LETTERS} | MEANINGS | (meanings or {})
    letters = [known.get(letter, UNKNOWN) for letter in axes]
    return "".join(letter if letters.index(letter) == index else UNKNOWN for index, letter in enumerate(letters))


def _find_plane(shape: tuple[int, ...]) -> str:
    end = len(shape)
    while end > 2 and shape[end - 1] == 1:
        end -= 1
    colours = end > 2 and shape[end - 1] <= FEW < min(shape[end - 3 : end - 1])
    plane = "YXS" if colours else "YX"
    return UNKNOWN * (end - len(plane)) + plane + UNKNOWN * (len(shape) - end)
