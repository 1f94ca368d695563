"""The two small networks that `adapt` trains by DirectCopy: one on upright views, and one on turned ones.

Digits and X-rays have an up, and cells and radar have none. A network of the wrong kind learns next to
nothing, and only labels could tell which that is.
"""

from contextlib import ExitStack
from typing import Any

from directcopy import __version__
from directcopy.adapting.plan import network_images, network_minutes
from directcopy.adapting.run import Job
from directcopy.core import progress
from directcopy.core.config.layers import request
from directcopy.core.device import working_cores
from directcopy.core.errors import CollapseError, InputError
from directcopy.core.files import cache_folder
from directcopy.core.sizes import Size, area, scaled
from directcopy.data import Collection, cache
from directcopy.data.items import hash64, listing_key
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.run_folder import CONFIG, RunFolder
from directcopy.training.run import Outcome, train_run
from directcopy.vectors.arrays import seeded_rows

LEFT_OUT = "The small networks are left out"
_PRESETS = {"symbols": "upright", "overhead": "turned"}
_SCALES = {"large": 60, "medium": 10, "small": 0}  # with the minutes on one core that each needs
_CORES_OF_A_GPU = {"cuda": 100, "mps": 10}
_SIDE, _LEAST_SIDE = 64, 16


def train_networks(job: Job, size: Size, deadline_share: float) -> list[Encoder]:
    """Train both, for an encoder of this `size`. They may use that share of the time that is left."""
    collection, options, networks = job.collection, job.options, list[Encoder]()
    minutes = network_minutes(len(collection), options.minutes) / len(_PRESETS)
    if not (minutes if options.steps is None else options.steps):
        return []
    if (most := network_images(job.side, options.minutes, job.group.size)) < len(collection):
        collection = collection.select(seeded_rows(len(collection), most, options.seed))
    cores = _CORES_OF_A_GPU.get(job.device.type, working_cores()) * job.group.size
    scale = next(name for name, least in _SCALES.items() if minutes * cores >= least)
    side = min(job.side, area(size) ** 0.5)
    side, suffix = (_SIDE, f"-{_SIDE}") if side >= _SIDE else (min(side, _SIDE / 2), "")
    settings: dict[str, Any] = {"steps": options.steps} if options.steps else {"minutes": minutes}
    settings["size"] = scaled(size, side / area(size) ** 0.5, least=_LEAST_SIDE)
    settings |= {"resize": job.sources[0].format.resize, "seed": options.seed, "report": False}
    if options.strict:
        settings["strict"] = True
    if job.device.type == "cpu":
        settings["batch_size"] = 32  # in so short a time, more steps beat larger batches

    progress.note("Training two small networks on the images, one on upright views and one on turned ones.")
    for preset in _PRESETS:
        deadline = job.deadline(deadline_share / (len(_PRESETS) - len(networks)))
        own = settings | {"augment": preset, "backbone": f"{scale}-grid{suffix}"}
        try:
            outcome = _in_the_cache(collection, own, job, deadline)
        except KeyboardInterrupt:
            raise KeyboardInterrupt("Stopped. The same command goes on from here.") from None
        except CollapseError:  # its advice is for the flags of `train`
            progress.warn(f"{LEFT_OUT}, since their training collapsed on these images.")
            return []
        except InputError as error:
            if options.strict:
                raise
            progress.warn(f"{LEFT_OUT}, since they could not be trained. {error}")
            return []
        if not outcome.finished and (overrun := "training was cut short") not in job.overruns:
            job.overruns.append(overrun)
        networks.append(outcome.encoder)
    return networks


def _in_the_cache(images: Collection, settings: dict[str, Any], job: Job, deadline: float) -> Outcome:
    """Train in the cache folder, so that a killed `adapt` goes on from its checkpoint.

    A second `adapt` of the same images waits for this one, and then finds its network there.
    """
    device, group = job.options.device, job.group
    named = listing_key(images.items), settings, device, working_cores(), group.size, __version__
    name = f"{hash64(repr(named).encode()):016x}"

    def train(asked: dict[str, Any]) -> Outcome:
        with progress.only_tasks({"Training": f"Training on {_PRESETS[settings['augment']]} views"}):
            wanted = request(None, asked | {"device": device})
            return train_run(images, run.path, wanted, resume=True, deadline=deadline)

    with ExitStack() as held:
        group.on_first(lambda: held.enter_context(cache.holding("trained", name, images.source)))
        run = RunFolder(cache_folder() / "trained" / name)
        if group.on_first(lambda: CONFIG in run.existing()):
            try:
                return train({})
            except InputError:  # the entry is damaged, or other files can be read than last time
                group.on_first(run.clear)
        return train(settings)
