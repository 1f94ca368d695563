"""The run folder of an adapted encoder, and the summary that `--json` prints."""

from typing import Any

from directcopy import __version__
from directcopy.adapting.run import Adaptation, Job
from directcopy.core.files import replacing
from directcopy.core.sizes import brief
from directcopy.encoder.file import save_encoder
from directcopy.encoder.run_folder import ADAPTATION, ENCODER, SKIPPED, START, RunFolder


def save_run(run: RunFolder, job: Job, found: Adaptation, seconds: float) -> None:
    """An earlier run in the folder goes only when both encoders are on the disk."""
    start = job.sources[0].frozen(job.options.size)
    start.reading = found.encoder.reading
    blends = [
        {
            "name": f"{blend:.0%} adapted, {1 - blend:.0%} frozen",
            "score": score,
            "chosen": blend == found.blend,
        }
        for blend, score in found.scores.items()
    ]
    only = [{"name": found.description, "score": None, "chosen": True}] if found.strength else []
    summary = {
        "model": found.model,
        "size": found.encoder.size,
        "images": found.images,
        "seconds": round(seconds, 1),
        "agreement": found.agreement,
        "candidates": blends or only,
        "adapted": found.strength is not None,
        "reason": found.reason,
    }
    recipe: dict[str, Any] = found.strength._asdict() | {"blend": found.blend} if found.strength else {}
    settings = {
        "model": found.description,
        "augment": found.preset,
        **recipe,
        "precision": found.encoder.spec.precision,
        "minutes": job.options.minutes,
        "seed": job.options.seed,
    }
    adaptation = {
        "reason": found.reason,
        "start": f"{job.sources[0].name} at {brief(start.size)} px, its own output",
        "measure": "cross-validated accuracy, %",
        "candidates": blends,
        "settings": settings,
    }
    with replacing(run.path / START) as new_start, replacing(run.path / ENCODER) as new_encoder:
        save_encoder(start, new_start)
        save_encoder(found.encoder, new_encoder)
        run.clear()
        source = str(job.collection.source)
        run.record(directcopy=__version__, command="adapt", data=source, images=found.images, status="saving")
    run.write_json(SKIPPED, [each._asdict() for each in found.skipped])
    run.write_json(ADAPTATION, adaptation | found.spectrum)
    run.record(status="finished", summary=summary)


def record_training(run: RunFolder, reason: str, seconds: float) -> None:
    """For a run in which `adapt` had no model to adapt, and trained one. Its `summary` is that of `train`."""
    settings = run.settings()
    summary = {"model": settings.backbone, "size": settings.size, "images": run.about()["images"]}
    summary |= {"seconds": round(seconds, 1), "agreement": None, "candidates": [], "adapted": False}
    run.record(adapt_summary=summary | {"reason": f"It was trained from scratch. {reason}"})


def summary_of(run: RunFolder) -> dict[str, Any]:
    about = run.about()
    return about.get("adapt_summary", about["summary"])  # type: ignore[no-any-return]
