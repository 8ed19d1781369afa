"""Colours that show the same things are denoised as their principal components.

The first component gathers the shared structure at a better signal-to-noise ratio than any colour has.
The others are mostly smooth, and get the first as a guide to their edges.
"""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..model.networks import OPPONENTS, turn_colours


class Mixing(NamedTuple):
    members: list[int]  # the colours that are mixed; the components take their places, the strongest first
    matrix: np.ndarray  # (components, members)

    @classmethod
    def of(cls, members: list[int], structure: np.ndarray, sigmas: np.ndarray) -> "Mixing":
        """`structure` holds samples of each colour's detail, and `sigmas` each colour's noise."""
        weights = sigmas[members].mean() / sigmas[members]
        even = structure[members] * weights[:, None]
        directions = np.linalg.eigh(even @ even.T).eigenvectors.T[::-1]
        # The networks expect the bright side up.
        return cls(members, directions * np.where(directions.sum(1, keepdims=True) < 0, -1, 1) * weights)

    def split(self, colours: np.ndarray) -> np.ndarray:
        """Components from (colours, ...) values. A NaN in one member spreads to all."""
        components = colours.copy()
        components[self.members] = np.einsum("ij,j...->i...", self.matrix.astype(np.float32), colours[self.members])
        return components

    def join(self, components: Tensor, power: int = 1) -> Tensor:
        """Colours from components, or with `power` 2 the variances of colours from theirs."""
        colours = components.clone()
        matrix = (np.linalg.inv(self.matrix) ** power).tolist()
        colours[self.members] = turn_colours(components[self.members], matrix, axis=0)
        return colours


OF_CAMERA = Mixing([0, 1, 2], np.array(OPPONENTS))
