from dataclasses import replace

import numpy as np
import pytest
from hypothesis import settings

from napari_bnn_denoise import run, samples
from napari_bnn_denoise.settings import PRESETS

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture
def random():
    return np.random.default_rng(1)


@pytest.fixture(scope="session")
def truth():
    """Drawn cells in photons; the pretraining scenes come from other code."""
    return samples.draw_cells(256, seed=3)[0]


@pytest.fixture(scope="session")
def noisy(truth):
    image = np.random.default_rng(0).poisson(truth).astype(np.uint16)
    image.flags.writeable = False
    return image


@pytest.fixture(scope="session")
def instant(noisy):
    return run(noisy, preset="instant")


@pytest.fixture
def short_presets(monkeypatch):
    """For tests of the plumbing, which need not wait for a whole schedule."""
    for name in ("default", "best", "paper"):
        monkeypatch.setitem(PRESETS, name, replace(PRESETS[name], steps=10, samples=2))
