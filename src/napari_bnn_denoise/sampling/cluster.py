"""The same tiles, estimated by the workers of a dask.distributed cluster."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import torch

from ..model.devices import choose_device
from ..model.model import Model
from ..settings import Settings
from ..stacks.stack import Region
from ..survey.channel import Channel
from .sampler import Sampler, Tile, Trust

RUN = 8  # neighbouring planes in one task, which share most of their context


def connect(client: Any) -> contextlib.AbstractContextManager[Any]:
    """A client of our own for an address, closed afterwards; anything else as it is."""
    if not isinstance(client, str):
        return contextlib.nullcontext(client)
    try:
        from distributed import Client
    except ImportError as error:
        raise ValueError("A cluster needs the package 'distributed'. Install it with pip or conda.") from error
    return Client(client, set_as_default=False)


def _estimate_run(
    shared: tuple[Model, Channel, Trust, Settings], regions: list[Region], samples: int
) -> list[tuple[Region, Tile]]:
    model, channel, trust, settings = shared
    device = choose_device(settings.device)
    sampler = Sampler(model.copy_to(device), channel, trust, settings, channel.reader(device))
    return [(region, sampler.estimate(region, samples)) for region in regions]


def _unpack(packed: bytes) -> Any:
    import cloudpickle

    return cloudpickle.loads(packed)


def estimate_on_cluster(
    client: Any, sampler: Sampler, regions: list[Region], samples: int
) -> Iterator[tuple[Region, Tile]]:
    """Yield tiles as they finish, with few enough in flight that memory stays flat."""
    import cloudpickle
    from distributed import as_completed

    # A task, unlike scattered data, is computed again if the worker that holds it dies.
    model = sampler.model.copy_to(torch.device("cpu"))
    shared = client.submit(
        _unpack, cloudpickle.dumps((model, sampler.channel, sampler.trust, sampler.settings)), pure=False
    )
    length = max(min(RUN, len(regions) // max(len(client.nthreads()), 1)), 1)
    runs = (regions[start : start + length] for start in range(0, len(regions), length))
    running = as_completed(loop=client.loop)

    def top_up() -> None:
        for run in itertools.islice(runs, max(2 * max(len(client.nthreads()), 1) - running.count(), 0)):
            running.add(client.submit(_estimate_run, shared, run, samples, pure=False))

    top_up()
    for future in running:
        top_up()
        yield from future.result()
