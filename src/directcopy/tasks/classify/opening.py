"""Opening a session for a command: from its model, its data and its labels."""

from directcopy.core import progress
from directcopy.core.files import user_path
from directcopy.data import Collection
from directcopy.data.labels import AUDIT
from directcopy.data.labels.labels import note
from directcopy.encoder.head_file import kind_of, load_head
from directcopy.tasks.classify.head import Head
from directcopy.tasks.classify.session import Session
from directcopy.tasks.context import Context


def saved_head(context: Context, labelled: Collection | None = None) -> Head | None:
    """Return the head that MODEL holds, unless there are labels to learn from. An audit only checks it."""
    if kind_of(context.model.name) != Head.kind:
        return None
    if labelled is not None and (note(labelled, "chosen") != AUDIT).any():
        progress.warn(
            f"Only the encoder of {context.model.name} is used, and the classes are learned anew from these "
            "labels alone. To add to what it knew, give its earlier labels too."
        )
        return None
    return load_head(user_path(context.model.name), Head, context.spec)


def open_session(
    context: Context, data: Collection, labelled: Collection | None, saved: Head | None = None
) -> Session:
    """Embed the data and the labelled images, and join the two."""
    session = Session(context.model, context.embed(data), saved)
    if labelled:
        session.relabel(session.join(labelled, context.embed))
    return session
