"""Drawn structures: square, non-negative textures that wrap around at their edges."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from .dice import Dice

SIDE = 256


def frequencies(side: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Cycles per pixel along rows and columns, laid out as `rfft2` does."""
    return torch.fft.fftfreq(side, device=device)[:, None], torch.fft.rfftfreq(side, device=device)[None]


def gaussian_transfer(side: int, sd: float | Tensor, device: torch.device) -> Tensor:
    rows, columns = frequencies(side, device)
    return torch.exp((-2 * math.pi**2 * sd**2 * (rows**2 + columns**2)).clamp_min(-30))


def sharpening_transfer(side: int, variance: Tensor) -> Tensor:
    """Undoes a Gaussian blur, such as the one that drawing and resampling leave."""
    rows, columns = frequencies(side, variance.device)
    return torch.exp(2 * math.pi**2 * variance * (rows**2 + columns**2))


def flat_top_transfer(side: int, angular: Tensor, cut: Tensor, steepness: Tensor) -> Tensor:
    """Passes a disc of frequencies, or a diamond if `angular` is 1."""
    rows, columns = frequencies(side, cut.device)
    radius = torch.lerp(torch.hypot(rows, columns), 0.8 * (rows.abs() + columns.abs()), angular)
    return 1 / (1 + (radius / cut) ** steepness)


def filtered(image: Tensor, transfer: Tensor) -> Tensor:
    return torch.fft.irfft2(torch.fft.rfft2(image) * transfer, image.shape[-2:])


def _blur(image: Tensor, sd: float) -> Tensor:
    return filtered(image, gaussian_transfer(SIDE, sd, image.device)).clamp_min(0)


def _turned_frequencies(dice: Dice) -> tuple[Tensor, Tensor]:
    """Frequencies along and across a random direction."""
    rows, columns = frequencies(SIDE, dice.device)
    angle = dice.host.uniform(0, math.pi)
    return rows * math.cos(angle) + columns * math.sin(angle), columns * math.cos(angle) - rows * math.sin(angle)


def _texture(dice: Dice, transfer: Tensor) -> Tensor:
    """Filtered Gaussian noise of unit variance."""
    field = torch.fft.irfft2(torch.view_as_complex(dice.normal(*transfer.shape, 2)) * transfer)
    return (field - field.mean()) / field.std()


def _field(dice: Dice, grain: float, slope: float = 6, stretch: float = 1) -> Tensor:
    """A texture that is white above `grain` pixels and falls by `slope` below."""
    along, across = _turned_frequencies(dice)
    return _texture(dice, (1 + grain**2 * ((stretch * along) ** 2 + across**2)) ** (-slope / 2))


def _ripples(dice: Dice) -> Tensor:
    """Wavering bands, as in striated muscle or the grain of wood."""
    along, across = _turned_frequencies(dice)
    pitch = 1 / dice.size(3.5, 20)
    distance = ((across.abs() - pitch) / dice.size(1, 4)) ** 2 + along**2
    return _texture(dice, (1 + distance / (pitch * dice.size(0.03, 0.25) + 1 / SIDE) ** 2) ** -1.5)


def _mottle(dice: Dice, most: float) -> Tensor:
    grain = _field(dice, dice.size(4, 60), dice.host.uniform(1, 3))
    return torch.exp(dice.host.uniform(0, most) * grain)


def _splat(points: Tensor, weights: Tensor) -> Tensor:
    """Add weights at fractional (row, column) positions, shared among the four nearest pixels."""
    canvas = torch.zeros(SIDE * SIDE, device=points.device)
    points, weights = points.reshape(-1, 2), weights.reshape(-1)
    corner, part = points.floor().long(), points - points.floor()
    for row, row_share in ((0, 1 - part[:, 0]), (1, part[:, 0])):
        for column, column_share in ((0, 1 - part[:, 1]), (1, part[:, 1])):
            index = (corner[:, 0] + row) % SIDE * SIDE + (corner[:, 1] + column) % SIDE
            canvas.index_add_(0, index, weights * row_share * column_share)
    return canvas.view(SIDE, SIDE)


def _curves(dice: Dice, count: int, length: int, bend: float, fan: float) -> Tensor:
    turn = dice.normal(count, 1, length // 8 + 2) * bend
    turn = F.interpolate(turn, size=length, mode="linear")[:, 0]
    heading = dice.host.uniform(0, math.pi) + fan * dice.normal(count, 1) + turn.cumsum(1)
    steps = torch.stack([heading.sin(), heading.cos()], -1)
    taper = torch.linspace(0, 1, length, device=dice.device) < dice.uniform(0.2, 1.2, count, 1)
    brightness = torch.exp(dice.host.uniform(0.1, 1) * dice.normal(count, 1)) * taper
    return _splat(dice.uniform(0, SIDE, count, 1, 2) + steps.cumsum(1), brightness)


def filaments(dice: Dice) -> Tensor:
    """Fibres, from a tangle to parallel bundles."""
    bend, fan = dice.size(0.002, 0.06), dice.size(0.05, 3)
    thin = _curves(dice, int(dice.size(8, 1200)), int(dice.size(50, 300)), bend, fan)
    thick = _curves(dice, int(dice.size(2, 40)), 250, bend, fan)
    return (thin + dice.size(0.2, 8) * _blur(thick, dice.size(0.7, 3))) * _mottle(dice, 0.5)


def tubules(dice: Dice) -> Tensor:
    """Rods and worms, solid or hollow, as bacteria and mitochondria are."""
    width = dice.size(0.7, 3)
    count = int(dice.size(30, 900) / width)
    lines = _curves(dice, count, int(dice.size(8, 60)), dice.size(0.01, 0.3), 3)
    solid = torch.tanh(_blur(lines, width) * width * dice.size(1, 6))
    if dice.toss(0.3):
        solid = solid * (1.05 - solid * dice.host.uniform(0.5, 1))
    return solid * _mottle(dice, 0.5)


def puncta(dice: Dice) -> Tensor:
    """Spots and vesicles, scattered or clustered."""
    canvas = torch.zeros(SIDE, SIDE, device=dice.device)
    for sd in (dice.size(0.4, 1.5), dice.size(0.7, 4))[: dice.host.randint(1, 2)]:
        count = int(dice.size(20, 4000) / sd**2) + 3
        brightness = torch.exp(dice.host.uniform(0, 0.9) * dice.normal(count))
        points = _splat(dice.uniform(0, SIDE, count, 2), brightness * sd**2)
        spots = _blur(points, sd)
        if sd > 1.5 and dice.toss(0.3):
            spots = (spots - 0.45 * _blur(points, 0.7 * sd)).clamp_min(0)
        canvas += spots
    return canvas * _mottle(dice, 0.6) if dice.toss(0.5) else canvas


def _shapes(dice: Dice, cells: int, power: float, warp: Tensor | float = 0) -> tuple[Tensor, Tensor]:
    """One random superellipse per grid cell: distance from its centre (1 at the rim), and a number."""
    axis = torch.arange(SIDE, device=dice.device) * (cells / SIDE)
    place = (axis % 1 - 0.5).view(cells, -1)
    shift, angle, size, aspect, number, other = dice.uniform(0, 1, 6, cells, 1, cells, 1)
    radius = 0.2 + 0.25 * size
    rows = place[:, :, None, None] - (shift - 0.5) * (0.9 - 2 * radius)
    columns = place[None, None] - (other - 0.5) * (0.9 - 2 * radius)
    cos, sin = (angle * math.pi).cos() / radius, (angle * math.pi).sin() / radius
    along = (rows * cos + columns * sin).abs()
    across = (columns * cos - rows * sin).abs() * (1 + 1.5 * aspect**2)
    distance = torch.hypot(along, across) if power == 2 else 1.2 * torch.maximum(along, across)
    roll = (dice.host.randrange(SIDE), dice.host.randrange(SIDE))
    distance, number = (item.expand_as(distance).reshape(SIDE, SIDE).roll(roll, (0, 1)) for item in (distance, number))
    return distance + warp, number


def nuclei(dice: Dice) -> Tensor:
    """Rounded bodies with a textured inside, bright foci and sometimes a rim."""
    cells = dice.host.choice([2, 4, 4, 8, 8, 16])
    canvas = torch.zeros(SIDE, SIDE, device=dice.device)
    rim, body = dice.toss(0.35) * dice.size(0.3, 4), dice.size(0.3, 1)
    for _ in range(2):
        distance, number = _shapes(dice, cells, 2, dice.size(0.01, 0.12) * _field(dice, SIDE / cells / 4))
        depth = (0.95 - distance) * SIDE / cells / 3
        inside = torch.sigmoid(depth * dice.size(0.7, 4)) * body + rim / (1 + depth**2) ** 2
        canvas = torch.maximum(canvas, inside * (number < 0.7) * (0.4 + number))
    foci = puncta(dice)
    return canvas * (_mottle(dice, 0.45) + dice.size(0.02, 2) * foci / foci.max())


def membranes(dice: Dice) -> Tensor:
    """The walls of packed cells, or a reticulum."""
    if dice.toss(0.4):
        grain = dice.size(6, 50)
        gap = _field(dice, grain, stretch=dice.size(1, 2)) * grain / 4
    else:
        axis = torch.arange(SIDE, device=dice.device, dtype=torch.float32)
        seeds = dice.uniform(0, SIDE, 2, int(dice.size(12, 120)), 1)
        rows, columns = ((axis - seeds + SIDE / 2) % SIDE - SIDE / 2) ** 2
        nearest = (rows.T[:, None] + columns.T[None]).topk(2, largest=False).values.sqrt()
        gap = (nearest[..., 1] - nearest[..., 0]) / 2
    return _mottle(dice, 0.7) / (1 + (gap / dice.size(0.6, 2.5)) ** 2) ** dice.size(0.7, 2)


def clouds(dice: Dice) -> Tensor:
    """Cytoplasm: fractal, and sometimes streaked."""
    stretch = dice.size(1, 10) if dice.toss(0.4) else 1
    field = _field(dice, dice.size(8, 200), dice.host.uniform(1, 2.5), stretch)
    return torch.exp(dice.size(0.1, 1) * field)


def dead_leaves(dice: Dice) -> Tensor:
    """Overlapping textured shapes and strokes, as sharp as a photograph: their brightness and two tints."""
    canvas = 0.5 + 0.15 * torch.stack([_field(dice, 100, slope) for slope in (2, 3, 3)])
    clutter = _field(dice, 100) * 0.2 + dice.host.uniform(-0.1, 0.5)
    contrast, ragged = dice.size(0.3, 1), _field(dice, 20, 2)
    for cells in (1, 2, 2, 2, 4, 4, 4, 8, 8, 16, 16, 32, 64)[: dice.host.randint(6, 13)]:
        warp = dice.toss(0.5) * dice.size(0.01, 0.2) * ragged
        distance, number = _shapes(dice, cells, 2 if dice.toss(0.5) else math.inf, warp)
        cover = ((1 - distance) * SIDE / cells / 3 + 0.5).clamp(0, 1)
        paint = torch.stack([(number * prime) % 1 - 0.5 for prime in (97, 613, 1999)])
        paint[1:] *= min(8 / cells, 1)
        paint = 0.5 + contrast * paint
        if cells <= 8:
            stretch = dice.size(1, 30) if dice.toss(0.5) else 1
            texture = _field(dice, dice.size(3, 150), dice.host.uniform(0.8, 2.5), stretch)
            if dice.toss(0.35):
                texture = _ripples(dice) + dice.size(0.1, 1) * texture
            texture = torch.tanh(texture * dice.size(0.5, 3) + dice.host.uniform(-2, 2)) if dice.toss(0.3) else texture
            hue = F.pad(dice.uniform(-1, 1, 2), (1, 0), value=1)[:, None, None]
            paint = paint + dice.size(0.01, 0.2) * texture * hue
        canvas = torch.lerp(canvas, paint, cover * (number < (clutter if cells > 4 else 0.8)))
        if dice.toss(0.12):
            strokes = _curves(dice, int(dice.size(2, 60)), 300, dice.size(1e-4, 0.02), dice.size(0.002, 3))
            canvas = torch.lerp(canvas, dice.uniform(0, 1, 3, 1, 1), strokes.clamp_max(1))
    return canvas.clamp_min(0)


STAINS = (filaments, filaments, filaments, tubules, tubules, puncta, puncta, nuclei, nuclei, membranes, clouds)


def stain(dice: Dice, kind: int) -> Tensor:
    """A fluorescent structure with out-of-focus haze, perhaps confined to cells; its peaks are near 1."""
    image = STAINS[kind % len(STAINS)](dice)
    if dice.toss(0.1):
        image = image * torch.exp(dice.size(0.1, 0.7) * _ripples(dice))
    if dice.toss(0.35):
        outline = _field(dice, dice.size(40, 150), dice.host.uniform(2.5, 5)) + dice.host.uniform(-0.3, 1)
        glow = dice.size(0.05, 2) * image.mean() * _mottle(dice, 0.4)
        image = (image + glow) * torch.sigmoid(outline * dice.size(3, 40))
    if dice.toss(0.6):  # a label is made of single molecules
        image = image * torch.exp(dice.size(0.08, 0.7) * _field(dice, dice.size(1, 8), 2))
    if dice.toss(0.7):
        haze = dice.size(0.1, 2) * _blur(image, dice.size(2, 5))
        image = image + haze + dice.size(0.1, 3) * _blur(image, dice.size(5, 20))
    return image / image.flatten().topk(SIDE * SIDE // 200).values[-1].clamp_min(0.02 * image.max() + 1e-9)
