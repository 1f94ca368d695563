"""Training the small networks of a project's own model, while a person labels with the rest of it."""

from directcopy.core import progress
from directcopy.core.errors import InputError, RunError
from directcopy.encoder.run_folder import RunFolder
from directcopy.page.folder import RUN
from directcopy.page.project import Project
from directcopy.tasks.context import open_context

AWAITS_TRAINING = "awaits_training"  # a fact in the record of the project's run


def train_meanwhile(project: Project, device: str) -> None:
    """Finish the project's run if it awaits its networks, and give the session the new vectors.

    The model sees the same pixels as before, so no image changes its number or its place in an audit.
    """
    run, session = RunFolder(project.folder.absolute() / RUN), project.session
    if not (run.holds_record() and run.about().get(AWAITS_TRAINING)):
        return
    from directcopy.adapting.options import Options  # slow to import, and few starts need them
    from directcopy.adapting.plan import FEWEST_IMAGES
    from directcopy.tasks.fit import adapt
    from directcopy.tasks.fit.networks import LEFT_OUT

    spec, images = session.spec, session.images.collection
    options = Options(size=spec.size, resize=spec.format.resize, precision=spec.precision, device=device)
    try:
        if len(session.data.training()) < max(FEWEST_IMAGES, run.about()["images"] // 2):
            return  # a sitting on a small part must not replace what was adapted to the whole
        progress.note("Two small networks are trained meanwhile. Their features then join the classifier.")
        # The first start has said all the rest.
        with progress.listening(progress.Silence()), progress.overhearing() as warnings:
            adapt.adapt_in(run.path, session.data, [adapt.DINOV2], None, options, True, {}, spec.format)
            run.record(**{AWAITS_TRAINING: run.about()["summary"]["overran"]})
            with open_context(run.path, device, False, True, {}) as context:
                embedded = context.embed(images)
    except (InputError, RunError, OSError) as error:
        return progress.warn(f"The small networks are left for the next start. {error}")
    for warning in warnings:
        if warning.startswith(LEFT_OUT):
            progress.warn(warning)
    if len(embedded) == len(images):  # otherwise a file has gone since
        session.take_up(context.encoder, embedded.stored)
        progress.note("The training has ended.")
