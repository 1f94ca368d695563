"""Opening a session for a command: from its model, its data and its labels."""

from dataclasses import replace

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.core.files import user_path
from directcopy.data import Collection
from directcopy.data.labels import AUDIT, LATER, Label, Labels, split_tags
from directcopy.data.labels.labels import note
from directcopy.data.tables.class_names import UNSAID
from directcopy.encoder.head_file import facts_of, kind_of, load_head
from directcopy.tasks.classify.examples import merge_labels
from directcopy.tasks.classify.head import Head
from directcopy.tasks.classify.session import TASKS, Session
from directcopy.tasks.context import Context
from directcopy.tasks.input_description import warn_of_darker


def with_task(context: Context, task: str | None) -> Context:
    """Return a context that reads labels for the `task`, or for that of a classifier which MODEL holds."""
    if task is not None and task not in TASKS:
        raise InputError(f"--task cannot be {task!r}. Give one of {', '.join(TASKS)}.")
    facts = facts_of(context.model.name)
    own = facts.get("task", "class") if facts.get("kind") == Head.kind else None
    if own and task and own != task:
        raise InputError(
            f"{context.model.name} was saved with --task {own}. Leave --task out, or name its encoder to "
            "start anew."
        )
    return replace(context, reading=replace(context.reading, task=own or task or UNSAID))


def saved_head(context: Context, labelled: Collection | None = None) -> Head | None:
    """Return the head that MODEL holds, unless there are labels to learn from. An audit only checks it."""
    head = _head_of(context)
    if not head or labelled is None or (note(labelled, "chosen")[labelled.labels >= 0] == AUDIT).all():
        return head
    if head.distilled and (note(labelled, "chosen")[labelled.labels >= 0] == AUDIT).any():
        progress.note("A distilled classifier learns nothing from labels. Their audit checks it.")
        return head
    require_teachable(head, context.model.name)
    if not head.memory:
        require_every_class(head, set(labelled.label_names()), context.model.name)
    return None


def require_teachable(head: Head, model: str) -> None:
    if head.distilled:
        raise InputError(
            f"{model} is distilled, and cannot learn from labels: an audit can only check it. Give the "
            "labels to the classifier that taught it, save that, and run `distil` again."
        )


def require_every_class(head: Head, names: set[str], model: str) -> None:
    """Refuse labels that lack a class of a classifier which remembers nothing, and so must start anew."""
    fault = f"{model} is from an earlier release, and does not remember its labels."
    if lost := [str(name) for name in head.classes if str(name) not in names]:
        raise InputError(
            f"{fault} Learning from these alone would lose {progress.counted(len(lost), 'class')}, such as "
            f"{lost[0]}. Give its earlier labels too, and save it anew: that file can go on learning."
        )
    progress.warn(f"{fault} The classes are learned anew from these alone, so give its earlier labels too.")


def open_session(
    context: Context, data: Collection, labelled: Collection | None, saved: Head | None = None
) -> Session:
    """Embed the data and the labelled images, and join the two.

    If MODEL is a classifier, and is not given as `saved` to be applied, the labels add to what it knows.
    """
    if head := saved or _head_of(context):
        saved = head if head.distilled else saved
        head.input.require_collection(data, context.model.name)
    session = Session(context.model, context.embed(data), saved, context.reading.task)
    if labelled:
        session.relabel(session.join(labelled, context.embed))
        if context.spec.format.ranges and not head:
            warn_of_darker(data, labelled.labelled())
    if head and head.memory and not saved:
        new = _novelties(session, head)
        go_on_from(session, head, user_path(context.model.name).name)
        if labelled:
            progress.note(progress.legible(f"These labels add to what {context.model.name} knows.{new}"))
    return session


def _novelties(session: Session, head: Head) -> str:
    """Name the classes or tags that the session's labels add to those of `head`."""
    names = {*session.labels.classes} if head.task == "class" else set()
    names |= {tag for name in session.labels.classes for tag in split_tags(name) if head.task == "tags"}
    if not (added := sorted(names - set(map(str, head.classes)))):
        return ""
    listed = f"{', '.join(added[:10])}{', ...' * (len(added) > 10)}"
    if head.task == "tags":
        return f" New tags: {listed}. Its earlier images count as lacking them, unless you label those again."
    return f" New classes: {listed}."


def go_on_from(session: Session, head: Head, name: str) -> None:
    """Add the images and labels that `head` remembers to a session. The session's own labels win."""
    assert head.memory
    images = head.memory.as_images(head.indexes, head.answers, name, session.images)
    labels = {
        image: Label(label.name, LATER, group=label.group, confirmed=True)
        for image, label in session.join(images.collection, lambda _: images).items()
        if label.name
    }
    for image, label in session.labels.items():
        labels[image] = merge_labels(labels.pop(image), label) if image in labels else label
    session.earlier_input = head.input
    session.relabel(Labels(labels))


def _head_of(context: Context) -> Head | None:
    is_classifier = kind_of(context.model.name) == Head.kind
    return load_head(user_path(context.model.name), Head, context.spec) if is_classifier else None
