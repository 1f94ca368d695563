"""Printing the settings that a run begins with."""

from directcopy.core import progress
from directcopy.core.config.layers import Request, variants
from directcopy.core.config.schema import Augment
from directcopy.core.sizes import brief, shown
from directcopy.training.loop import Loop


def announce(loop: Loop, request: Request) -> None:
    s, learner = loop.settings, loop.learner
    format = learner.encoder.format
    bands = "RGB" if format.rgb else "grey" if format.channels == 1 else f"{format.channels} bands"
    weights = sum(p.numel() for p in learner.encoder.parameters())
    where = f"{learner.device}" + (f" × {loop.group.size} processes" if loop.group.size > 1 else "")
    budget = progress.duration(60 * s.minutes) if s.minutes else f"{loop.budget.steps:,} steps"
    changes = _changes(s.augment, format.rgb)
    resize = "" if s.resize == "squash" else f" by {s.resize}"
    resuming = f", resuming after step {loop.step:,}" if loop.step else ""
    progress.note(
        f"Data      {loop.images:,} images, {bands}, at {shown(s.size)}{resize}\n"
        f"Recipe    {s.recipe}: {s.method}, {s.loss} loss, {s.optimizer}, batches of {s.batch_size}\n"
        f"{_variants(request)}"
        f"Backbone  {s.backbone} ({weights / 1e6:.2f} M weights), init {s.init}\n"
        f"Augment   {s.augment.preset}: {s.views} views of {brief(s.view_size)} px; {changes}\n"
        f"Budget    {budget} on {where} in {str(learner.precision).removeprefix('torch.')}{resuming}"
    )


def _variants(request: Request) -> str:
    """Return a line for each variant of the recipe, with the setting that called for it."""
    lines = []
    for name, (cause, values) in variants(request.asked).items():
        changed = [
            f"{key} = {value}" for key, value in values.items() if getattr(request.settings, key) == value
        ]
        lines.append(f"Variant   {name}, since {cause} is set: {', '.join(changed) or 'all overridden'}\n")
    return "".join(lines)


def _changes(a: Augment, rgb: bool) -> str:
    used = {
        "crop": a.crop_area[0] < 1,
        "flip": a.flip or a.vertical_flip,
        "rotation": a.rotate,
        "brightness": a.jitter and a.brightness,
        "contrast": a.jitter and a.contrast,
        "saturation": rgb and a.jitter and a.saturation,
        "hue": rgb and a.jitter and a.hue,
        "grey": rgb and a.grey,
        "blur": any(a.blur),
        "solarise": any(a.solarise),
    }
    return ", ".join(name for name, on in used.items() if on) or "no change"
