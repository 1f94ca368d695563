"""`distil`."""

import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np

from directcopy.adapting.options import Options
from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.files import PathLike
from directcopy.core.outputs import Outputs
from directcopy.core.sizes import Size, as_size
from directcopy.data import Collection, Data, ReadFlags
from directcopy.data.preprocess import prepare_all
from directcopy.encoder.encoder import Encoder, as_input, batch_size, check_runner, encode
from directcopy.encoder.head_file import claim_head, save_head
from directcopy.encoder.model import ModelLike
from directcopy.tasks.classify.distilling.candidates import candidates
from directcopy.tasks.classify.distilling.learning import best, best_trial, learn
from directcopy.tasks.classify.distilling.lesson import Lesson, blind_folds
from directcopy.tasks.classify.head import Head
from directcopy.tasks.classify.memory import TeacherLabels
from directcopy.tasks.classify.opening import open_session, saved_head
from directcopy.tasks.classify.predictions import Predictions
from directcopy.tasks.classify.session import Session
from directcopy.tasks.context import Context, open_context

FEWEST_IMAGES, USUAL_IMAGES, MOST_IMAGES = 50, 5000, 20_000
_TIMED_BATCHES = 3


class Tried(NamedTuple):
    model: str
    size: Size
    agreement: float


@dataclass(frozen=True)
class Distillation:
    """What `distil` made. An agreement is the percentage of left-out images that get the teacher's class.

    Attributes:
        out: The file of the new classifier.
        model, size: Its network, and the size at which that sees an image.
        agreement: How well it copies the teacher. That is no accuracy, which only an audit can tell.
        class_agreement: The same for the images of each class, or None if there were none.
        speedup: How many times as fast as the teacher it was just now, from files to classes.
        speed: The images that it classified in a second, on each core of a CPU or else on the device.
        images: How many different images it learned from.
        tried: Each network and size, as `model`, `size` and its `agreement` on up to 1,000 of the images.

    Example:
        >>> result = directcopy.distil("land.safetensors", "photos/", "fast.safetensors")
        >>> result.agreement > 90
        True
    """

    out: Path
    model: str
    size: Size
    agreement: float
    speedup: float
    speed: float
    images: int
    class_agreement: dict[str, float | None] = field(repr=False)
    tried: list[Tried] = field(repr=False)
    _on_cpu: bool = field(default=True, repr=False, compare=False)


def distil(
    classifier: PathLike,
    data: Data,
    out: PathLike,
    *,
    from_: ModelLike | None = None,
    size: Size | str | None = None,
    overwrite: bool = False,
    device: str = "auto",
    strict: bool = False,
    quiet: bool = False,
    **flags: Unpack[ReadFlags],
) -> Distillation:
    """Make a faster classifier, which learns a saved one's answers.

    Args:
        classifier: The teacher: a file that `classify --save` wrote.
        data: Images like the teacher's own, which need no labels. Unless `sample` says otherwise, a random
            5,000 of them are used.
        out: The .safetensors file to write.
        from_, size: The cheap network, and the size at which it sees an image. By default a few are tried.
        overwrite, device, strict, quiet, flags: See `help(directcopy)`.

    Returns:
        A `Distillation`, with the speed and the agreement.

    Example:
        >>> _ = directcopy.distil("land.safetensors", "photos/", "fast.safetensors")
        >>> later = directcopy.classify("fast.safetensors", "next-week/")
    """
    wanted = Options(size=None if size is None else as_size(size)).checked().size
    outputs = Outputs(overwrite, classifier, from_)
    if not (path := claim_head(outputs, out, "distilled classifier")):
        raise InputError("Name the .safetensors file to write as `out`.")
    with open_context(classifier, device, strict, quiet, flags, outputs) as context:
        teacher, collection = _teacher(context), _images(context, data)
        options = candidates(context.encoder, from_, wanted, _leans_on_turned(teacher))
        session = open_session(context, collection, None, teacher)
        lesson = _lesson(teacher, session.required_predictions(), context)
        trials = [best_trial(option, lesson) for option in options]
        with progress.task("Fitting the teacher without some labels", 1):
            folds = list(blind_folds(lesson, Session(context.model, session.images)))
        encoder, head, taught, copied = learn(chosen := best(trials), lesson, folds)
        if memory := teacher.memory:
            unseen = np.setdiff1d(memory.digests[memory.labels >= 0], session.images.digests.view(np.int64))
            head.teacher_labels = TeacherLabels(context.spec.size, context.spec.format, unseen.tolist())
        if context.group.first:
            save_head(outputs, path, encoder, head)
        with progress.task("Measuring the speed", 1):
            slow, fast = (
                _seconds(*each, lesson.images) for each in ((context.encoder, teacher), (encoder, head))
            )
    agrees = taught == copied
    of_classes = {str(name): agrees[taught == at] for at, name in enumerate(teacher.classes)}
    return Distillation(
        path,
        chosen.candidate.name,
        encoder.size,
        _percent(agrees),
        round(slow / fast, 1),
        round(1 / fast, 1),
        len(lesson.images),
        {name: _percent(some) if len(some) else None for name, some in of_classes.items()},
        [
            Tried(each.candidate.name, each.candidate.encoder.size, round(each.agreement, 1))
            for each in trials
        ],
        context.device.type == "cpu",
    )


def _percent(agrees: np.ndarray) -> float:
    return round(100 * float(agrees.mean()), 1)


def _teacher(context: Context) -> Head:
    if not (head := saved_head(context)):
        raise InputError(f"{context.model.name} is no classifier. Name a file that `classify --save` wrote.")
    if head.task != "class":
        raise InputError(
            f"{context.model.name} was saved with --task {head.task}. Only classes can be distilled."
        )
    if head.distilled:
        raise InputError(f"{context.model.name} is distilled already. Name the classifier that taught it.")
    return head


def _leans_on_turned(teacher: Head) -> bool:
    """Return whether it weighs the network that `adapt` trained on turned views above the upright one."""
    norms = [float(weights.norm()) for weights in teacher.weights.own[2:]]
    return len(norms) == 2 and norms[1] > norms[0]


def _images(context: Context, data: Data) -> Collection:
    if (sample := context.reading.sample or USUAL_IMAGES) > MOST_IMAGES:
        raise InputError(f"`distil` learns from at most {MOST_IMAGES:,} images. Give a smaller --sample.")
    collection = replace(context, reading=replace(context.reading, sample=sample)).open(data)
    _require_enough(len(collection))
    return collection


def _require_enough(count: int) -> None:
    if count < FEWEST_IMAGES:
        raise InputError(
            f"{progress.counted(count, 'different image')} cannot teach a classifier. Give at least "
            f"{FEWEST_IMAGES}, and better some thousands. They need no labels."
        )


def _lesson(teacher: Head, predictions: Predictions, context: Context) -> Lesson:
    _require_enough(len(predictions.images.distinct))
    if predictions.unlike:  # the copy would take such images for its own, and so lose the warning
        raise InputError(
            f"{predictions.unlike} Give images like its own. Or label some of these, add them with `classify "
            "--labels --save`, and distil that file."
        )
    lesson, names = Lesson.of(teacher, predictions, context.group), [str(name) for name in teacher.classes]
    taught = np.bincount(lesson.chances.argmax(1), minlength=len(names)) > 0
    if taught.sum() < 2:
        raise InputError(
            f"The classifier takes all these images for {names[taught.argmax()]}. Give images of every class."
        )
    if not taught.all():
        progress.warn(
            f"None of these images is taken for {names[taught.argmin()]}, so the copy will not learn that "
            f"class. It lacks {(~taught).sum():,} of the {len(names):,} classes. Give images of every class."
        )
    if not lesson.by_groups:
        progress.warn(
            "Most classes lie in one file or group, so images are left out singly. On other files or groups, "
            "the agreement may be lower, and the confidence too high."
        )
    return lesson


def _seconds(encoder: Encoder, head: Head, images: Collection) -> float:
    """Return the time from a file to its class, with no cache. A CPU's own clock ignores other programs."""
    clock = time.process_time if encoder.device.type == "cpu" else time.perf_counter
    count, times = min(batch_size(encoder), len(images) // _TIMED_BATCHES), []
    for start in range(0, _TIMED_BATCHES * count, count):
        began = clock()
        x = as_input(
            prepare_all(images.select(slice(start, start + count)), encoder.size, encoder.format).images,
            encoder,
        )
        check_runner(encoder, x)
        head.predict(encode(encoder, x))
        times.append((clock() - began) / count)
    return max(float(np.mean(times[1:])), 1e-6)  # the first batch converts the weights
