"""Clean scenes: specimens seen through optics, with the planes before, after and beside them."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..model.networks import FROM_OPPONENTS, turn_colours
from . import specimens
from .dice import Dice
from .specimens import SIDE, filtered, frequencies, gaussian_transfer, sharpening_transfer

MARGIN = 8  # cut off at the end, because filters wrap around


class Studio:
    """Makes many scenes from a few specimens, each at a new place, angle and magnification."""

    def __init__(self, dice: Dice, stains: int = 110, photographs: int = 24) -> None:
        self.dice = dice
        self.stains = torch.stack([specimens.stain(dice, kind) for kind in range(stains)])
        self.leaves = torch.stack([specimens.dead_leaves(dice) for _ in range(photographs)])
        self.photographs = self.leaves[:, 0]

    def draw(self, count: int, side: int, contexts: int, photographic: bool) -> Tensor:
        """(count, 1 + contexts, side, side) brightness of about 0 to 1; the first plane is the target."""
        dice, each = self.dice, (count, 1, 1, 1)
        bank = self.photographs if photographic else self.stains
        main = self._view(bank, count, side, contexts, photographic)
        second = self._view(self.stains, count, side, contexts, False)
        scene = main + second * dice.chance(0.15 if photographic else 0.6, *each) * dice.log_uniform(0.02, 1, *each)
        if contexts:
            scene = self._change(scene, bank, photographic)
        if photographic:
            scene = filtered(self._beams(scene, 1), self._lens(count, side))
            return scene + self._rulings(count, side, 0.3) + self._roughness(count, side, 0.35)
        empty = dice.chance(0.05, *each)
        scene = scene * (1 - empty) + self._rare_spots(count, side, contexts, empty)
        glow = dice.log_uniform(1e-3, 0.1, *each) + dice.chance(0.4, *each) * dice.log_uniform(0.05, 2, *each)
        glow = glow * (1 - empty * dice.chance(0.6, *each))
        # A real background is never quite flat.
        grain = torch.minimum(dice.chance(0.6, *each) * dice.log_uniform(1e-3, 0.04, *each), glow / 2)
        scene = scene + glow + grain * dice.normal(count, 1, side, side)
        scene = filtered(scene, self._optics(count, side)).clamp_min(1e-6)
        return scene + self._rulings(count, side, 0.03).abs() + self._beads(count, side, contexts)

    def draw_tints(self, count: int, side: int) -> Tensor:
        """(count, 2, side, side): a colour difference of a photograph, and the brightness that guides it."""
        dice, each = self.dice, (count, 1, 1, 1)
        scene = self._view(self.leaves[:, [1, 0]], count, side, 0, True)
        scene = self._beams(scene, 2)
        scene[:, :1] = 0.5 + (scene[:, :1] - 0.5) * dice.log_uniform(0.02, 0.8, *each)
        smear = F.pad(dice.chance(0.6, *each) * dice.uniform(0, 1.3, *each), (0, 0, 0, 0, 0, 1))
        scene = filtered(scene, self._lens(count, side) * gaussian_transfer(side, smear, dice.device))
        return scene + self._rulings(count, side, 0.2) * dice.uniform(-1, 1, count, 2, 1, 1)

    def draw_colours(self, count: int, side: int, photographic: bool) -> Tensor:
        """(count, 3, side, side): red, green and blue of about 0 to 1."""
        dice, each = self.dice, (count, 1, 1, 1)
        if not photographic:
            return self._dyed(count, side)
        leaves = self._beams(self._view(self.leaves, count, side, 0, True), 3)
        rough = self._roughness(count, side, 0.7) * dice.log_uniform(0.7, 2.5, *each)
        light = leaves[:, :1] + rough + self._view(self.stains, count, side, 0, False) * 0.3 * dice.chance(0.15, *each)
        light = (0.5 + (light - 0.5) * dice.log_uniform(0.4, 1.5, *each) + dice.uniform(-0.3, 0.25, *each)).abs()
        speckle = (rough * dice.normal(count, 2, 1, 1) + rough.mT * dice.normal(count, 2, 1, 1)) * 0.5
        vivid = dice.log_uniform(0.05, 1.2, *each) * dice.log_uniform(0.3, 1, count, 2, 1, 1)
        cast = dice.normal(count, 2, 1, 1) * dice.log_uniform(0.03, 0.5, *each)
        hues = (leaves[:, 1:] - 0.5 + speckle) * vivid + cast
        # Shade darkens a surface and its tint alike.
        tints = hues * torch.lerp(torch.ones_like(light), 2 * light, dice.uniform(0, 1.5, *each).clamp_max(1))
        smear = dice.chance(0.6, *each) * dice.uniform(0, 1.3, *each)
        tints = filtered(tints, gaussian_transfer(side, smear, dice.device))
        scene = turn_colours(torch.cat([3**0.5 * light, tints], 1), FROM_OPPONENTS) * self._grain(count, side, 0.5)
        scene = filtered(scene, self._lens(count, side))
        return (scene + self._rulings(count, side, 0.3) * (1 + 0.3 * dice.normal(count, 3, 1, 1))).clamp_min(0.005)

    def _dyed(self, count: int, side: int) -> Tensor:
        """Two dyes that glow, or that absorb as in a tissue section."""
        dice, each = self.dice, (count, 1, 1, 1)
        colours = dice.uniform(0.15, 1, 2, count, 3, 1, 1) ** 2 * dice.log_uniform(0.2, 1.5, 2, *each)
        dyes = (torch.stack([self.draw(count, side, 0, False) for _ in colours]) * colours).sum(0)
        dyes = dyes * self._grain(count, side, 0.3)
        return torch.lerp(dyes, 0.9 * torch.exp(-2 * dyes) + 0.01, dice.chance(0.5, *each))

    def _view(self, bank: Tensor, count: int, side: int, contexts: int, photographic: bool) -> Tensor:
        """Sample random specimens. In the contexts they have drifted and deformed."""
        dice, each = self.dice, (count, 1, 1, 1)
        angle = dice.uniform(0, 2 * math.pi, *each)
        zoom = dice.log_uniform(0.55, 1.8, *each) if photographic else dice.log_uniform(0.45, 1.5, *each)
        axis = torch.arange(side, device=dice.device) - side / 2
        place = torch.complex(axis[None], axis[:, None].expand(side, side))[None, None]
        if contexts:
            speed = dice.chance(0.65, *each) * dice.log_uniform(0.15, 3, *each)
            lag = torch.tensor([0, -1, 1, 1, -1], device=dice.device)[: 1 + contexts, None, None]
            flow = lag * dice.normal(count, 2, 1, 4, 4) + 0.5 * lag.abs() * dice.normal(count, 2, 1 + contexts, 4, 4)
            flow = F.interpolate(flow.flatten(1, 2), size=side, mode="bilinear") * speed
            place = place + torch.complex(*flow.chunk(2, 1))
        origin = torch.view_as_complex(dice.uniform(-0.5, 0.5, *each, 2))
        grid = torch.view_as_real(place * torch.polar(zoom * 2 / SIDE, angle) + origin)
        chosen = bank[dice.integers(len(bank), count)].view(count, -1, SIDE, SIDE)
        view = F.grid_sample(chosen, grid.flatten(1, 2), padding_mode="reflection", align_corners=False)
        return view.view(count, -1, side, side)

    def _change(self, scene: Tensor, bank: Tensor, photographic: bool) -> Tensor:
        """Make contexts differ as colours, depths, time averages and unrelated planes do."""
        dice = self.dice
        count, planes, side, _ = scene.shape
        each, slots = (count, 1, 1, 1), (count, planes, 1, 1)
        if photographic:  # each leaf gets a colour of its own
            tint = torch.sin(scene * dice.uniform(3, 12, *slots) + dice.uniform(0, 7, *slots))
            scene = (scene + tint * dice.log_uniform(0.005, 0.12, *each)).clamp_min(0)
        other = self._view(bank, count * planes, side, 0, photographic).view_as(scene)
        drift = dice.chance(0.4, *each) * dice.log_uniform(0.03, 0.7, *each)
        unrelated = torch.maximum(dice.chance(0.06, *each), dice.chance(0.04, *slots))
        scene = torch.lerp(scene, other, torch.maximum(drift, unrelated))
        smear = dice.chance(0.35, *each) * dice.log_uniform(0.3, 2.5, *each) * dice.uniform(0, 1, *slots)
        smear[:, 0] = 0
        smear[:, 3:] *= 2.5
        scene = filtered(scene, gaussian_transfer(side, smear, dice.device)).clamp_min(0)
        return scene * torch.exp(dice.log_uniform(0.003, 0.3, *each) * dice.normal(*slots))

    def _rare_spots(self, count: int, side: int, contexts: int, empty: Tensor) -> Tensor:
        """A few spots, most of them faint."""
        dice, each, spots = self.dice, (count, 1, 1, 1), (count, 1, 8, 1)
        height = dice.log_uniform(0.2, 3, *spots) * (1 + 30 * dice.chance(0.05, *spots)) * dice.chance(0.4, *spots)
        height = height * dice.chance(0.4 if contexts else 0.2, *each).maximum(empty)
        return self._spots(height, dice.log_uniform(0.7, 2.5, *each), side, contexts)

    def _beads(self, count: int, side: int, contexts: int) -> Tensor:
        """Dazzling points, lone or crowded. A crowd would pass for photons that the camera has blurred."""
        dice, each, spots = self.dice, (count, 1, 1, 1), (count, 1, side**2 // 16, 1)
        height = dice.log_uniform(1, 2000, *each) * torch.exp(
            dice.uniform(-0.2, 0.8, *each).relu() * dice.normal(*spots)
        )
        height = height * (dice.uniform(0, 1, *spots) < dice.log_uniform(0.005, 1.5, *each)) * dice.chance(0.08, *each)
        return self._spots(height, dice.log_uniform(0.5, 1.5, *each), side, contexts)

    def _spots(self, height: Tensor, sd: Tensor, side: int, contexts: int) -> Tensor:
        """Gaussians of (count, 1, spots, 1) heights, that last or show in some planes only."""
        dice, (count, _, spots, _) = self.dice, height.shape
        distance = torch.arange(side, device=dice.device) - dice.uniform(0, side, 2, *height.shape)
        rows, columns = torch.exp((-0.5 * (distance / sd) ** 2).clamp_min(-30))
        shown = torch.maximum(dice.chance(0.3, *height.shape), dice.chance(0.35, count, 1 + contexts, spots, 1))
        return (rows * height * shown).mT @ columns

    def _beams(self, scene: Tensor, paints: int) -> Tensor:
        """Long, straight bundles of stripes laid over some scenes, as in anything built. Many are level or upright."""
        dice, (count, _, side, _) = self.dice, scene.shape
        each, axis = (count, 1, 1, 1), torch.arange(side, device=dice.device) - side / 2
        built = dice.chance(0.5, *each)
        for _ in range(3):
            upright = math.pi / 2 * dice.integers(4, *each) + dice.log_uniform(1e-3, 0.1, *each) * dice.normal(*each)
            angle = torch.lerp(dice.uniform(0, 2 * math.pi, *each), upright, dice.chance(0.45, *each))
            along = axis * angle.cos() + axis[:, None] * angle.sin() + side * dice.uniform(0, 1, *each)
            across = axis[:, None] * angle.cos() - axis * angle.sin() + side * dice.uniform(-0.45, 0.45, *each)
            across = across + along**2 * 2e-3 * dice.normal(*each) * dice.chance(0.3, *each)
            shown, painted = built * dice.chance(0.7, *each) * along.clamp(0, 1), scene
            for _ in range(dice.host.randint(1, 5)):
                inside = across.clamp(0, 1)
                paint = 0.5 + dice.log_uniform(0.2, 1, *each) * dice.uniform(-0.5, 0.5, count, paints, 1, 1)
                painted = torch.lerp(painted, paint + dice.log_uniform(0.01, 0.5, *each) * (scene - 0.5), inside)
                across = across - dice.log_uniform(1, 14, *each)
            scene = torch.lerp(scene, painted, shown * (1 - across.clamp(0, 1) * dice.chance(0.6, *each)))
        return scene

    def _roughness(self, count: int, side: int, chance: float) -> Tensor:
        """Patches of texture as fine as a pixel. Unlike noise, it comes and goes, and is stronger at coarser scales."""
        dice, each = self.dice, (count, 1, 1, 1)
        radius = torch.hypot(*frequencies(side, dice.device))
        spectrum = (1 + (radius * dice.log_uniform(3, 30, *each)) ** 2) ** -dice.uniform(0.3, 0.9, *each)
        grains = filtered(dice.normal(count, 1, side, side), spectrum)
        flicker = filtered(dice.normal(count, 1, side, side), gaussian_transfer(side, 1.5, dice.device))
        grains = grains * torch.exp(dice.uniform(1, 3.5, *each) * flicker)
        patches = (self._view(self.photographs, count, side, 0, True) - dice.uniform(0.1, 0.55, *each)).relu()
        return (
            grains
            / grains.std((1, 2, 3), keepdim=True)
            * patches
            * dice.log_uniform(0.03, 0.7, *each)
            * dice.chance(chance, *each)
        )

    def _grain(self, count: int, side: int, chance: float) -> Tensor:
        """A factor near 1 for each colour. Real surfaces and stains are grainy all over, often in colour too."""
        dice, each = self.dice, (count, 1, 1, 1)
        radius = torch.hypot(*frequencies(side, dice.device))
        spectrum = (1 + (radius * dice.log_uniform(2, 40, *each)) ** 2) ** -dice.uniform(0.1, 0.8, *each)
        spectrum = spectrum * gaussian_transfer(side, dice.uniform(0.45, 0.9, *each), dice.device)
        grains = filtered(dice.normal(count, 3, side, side), spectrum)
        grains = grains / grains.std((1, 2, 3), keepdim=True)
        grains[:, 1:] *= dice.uniform(-0.2, 1.2, *each).clamp(0.1, 1)
        strength = dice.log_uniform(0.006, 0.1, *each) * dice.chance(chance, *each)
        return torch.exp(strength * turn_colours(grains, FROM_OPPONENTS))

    def _rulings(self, count: int, side: int, chance: float) -> Tensor:
        """Lines and edges that follow the pixel grid, as in a kymograph, a montage or a sensor's first row."""
        dice, lines = self.dice, (count, 1, 3, 1)
        axis = torch.arange(side, device=dice.device)
        place = torch.where(
            dice.chance(0.45, *lines) > 0, MARGIN + dice.chance(0.3, *lines), dice.integers(side, *lines)
        )
        across = torch.where(dice.chance(0.7, *lines) > 0, axis == place, axis <= place)
        along = (axis - side / 2) * dice.normal(*lines).sign() < dice.uniform(0, 2.5 * side, *lines)
        height = 0.3 * dice.normal(*lines) * dice.chance(0.6, *lines) * dice.chance(chance, count, 1, 1, 1)
        rulings = (across * height).mT @ along.float()
        return rulings if dice.toss(0.5) else rulings.mT

    def _lens(self, count: int, side: int) -> Tensor:
        """Transfer functions from as sharp as a pixel to slightly soft."""
        dice, each = self.dice, (count, 1, 1, 1)
        blur = gaussian_transfer(side, dice.log_uniform(0.15, 0.9, *each), dice.device)
        return blur * sharpening_transfer(side, dice.chance(0.4, *each) * dice.uniform(0, 0.15, *each))

    def _optics(self, count: int, side: int) -> Tensor:
        """Transfer functions between a Gaussian and the cone of a widefield objective; some are undersampled."""
        dice, each = self.dice, (count, 1, 1, 1)
        sd = dice.log_uniform(0.4, 2.2, *each)
        radius = (torch.hypot(*frequencies(side, dice.device)) * sd / 0.5).clamp_max(1)
        airy = (torch.acos(radius) - radius * (1 - radius**2).sqrt()) * (2 / math.pi)
        optics = torch.lerp(gaussian_transfer(side, sd, dice.device), airy, dice.uniform(-0.5, 1.2, *each).clamp(0, 1))
        return torch.lerp(optics, self._lens(count, side), dice.chance(0.08, *each))
