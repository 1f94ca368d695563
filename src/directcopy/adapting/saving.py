"""The run folder of an adapted encoder, and the summary that `--json` prints."""

from typing import Any

from directcopy import __version__
from directcopy.adapting.run import Adaptation, Job
from directcopy.core.files import replacing
from directcopy.core.sizes import brief
from directcopy.encoder.file import save_encoder
from directcopy.encoder.run_folder import ADAPTATION, ENCODER, SKIPPED, START, RunFolder


def save_run(run: RunFolder, job: Job, result: Adaptation, seconds: float) -> None:
    """Write the run folder. An earlier run goes only when both new encoders are on the disk."""
    start = job.sources[0].frozen(job.options.size)
    start.reading = result.encoder.reading
    blends = [
        {"name": str(mixture), "score": score, "chosen": mixture == result.mixture}
        for mixture, score in result.scores.items()
    ]
    only = [{"name": result.description, "score": None, "chosen": True}] if result.strength else []
    summary = {
        "model": result.model,
        "size": result.encoder.size,
        "images": result.images,
        "seconds": round(seconds, 1),
        "agreement": result.agreement,
        "candidates": blends or only,
        "adapted": result.strength is not None,
        "overran": bool(job.overruns),
        "reason": result.reason,
    }
    recipe: dict[str, Any] = result.strength._asdict() | result.mixture._asdict() if result.strength else {}
    settings = {
        "model": result.description,
        "augment": result.preset,
        **recipe,
        "precision": result.encoder.spec.precision,
        "minutes": job.options.minutes,
        "steps": job.options.steps,
        "seed": job.options.seed,
    }
    adaptation = {
        "reason": result.reason,
        "start": f"{job.sources[0].name} at {brief(start.size)} px, its own output",
        "measure": "cross-validated accuracy, %",
        "candidates": blends,
        "settings": settings,
    }
    with replacing(run.path / ENCODER) as new_encoder, replacing(run.path / START) as new_start:
        save_encoder(start, new_start)
        save_encoder(result.encoder, new_encoder)
        run.clear()
        about = {"directcopy": __version__, "command": "adapt", "data": str(job.collection.source)}
        run.record(**about, images=result.images, status="saving")
        run.write_json(SKIPPED, [skipped._asdict() for skipped in result.skipped])
        run.write_json(ADAPTATION, adaptation | result.spectrum)
    run.record(status="finished", summary=summary)


def record_training(run: RunFolder, reason: str, seconds: float) -> None:
    """Add `adapt`'s summary to a run that it trained from scratch, for lack of a model to adapt."""
    settings = run.settings()
    summary = {"model": settings.backbone, "size": settings.size, "images": run.about()["images"]}
    summary |= {"seconds": round(seconds, 1), "agreement": None, "candidates": [], "adapted": False}
    summary["overran"] = run.about()["status"] != "finished"
    run.record(adapt_summary=summary | {"reason": f"It was trained from scratch. {reason}"})


def summary_of(run: RunFolder) -> dict[str, Any]:
    about = run.about()
    return about.get("adapt_summary", about["summary"])  # type: ignore[no-any-return]
