"""The files in a project's folder."""

from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from directcopy.core.files import locked_folder, write_text

LOG, LABELS, MARKS, RUN, LOCK = "project.sqlite", "labels.csv", "marks.csv", "run", ".label.lock"
CLASSES, CLASSIFIER, SEGMENTER = "classes.csv", "classifier.safetensors", "segmenter.safetensors"
BATCHES = "batches"
CLICKS, COUNTER, COUNTED = "clicks.csv", "counter.safetensors", "counted"
OBJECTS, BOXES = "objects", "boxes.csv"  # the project in which the found objects are labelled, and its data
_SETTINGS = ".label.json"


class ProjectSettings(BaseModel):
    """What a project remembers outside its log. No label is in here, so it can be lost."""

    port: int = Field(default=0, ge=0, le=65535)
    task: Literal["class", "tags"] = "class"  # the log holds it too
    # Only a project from before the log has these two.
    classes: list[str] = []  # in the order of their keys
    brought_in: list[int] = []  # a hash of each --labels


def locked(folder: Path) -> AbstractContextManager[object]:
    busy = f"Another `directcopy label` is using {folder}. Open the address that it printed, or stop it."
    return locked_folder(folder, LOCK, busy)


def read_settings(folder: Path) -> ProjectSettings:
    with suppress(FileNotFoundError, ValidationError):
        return ProjectSettings.model_validate_json((folder / _SETTINGS).read_bytes())
    return ProjectSettings()


def remember(folder: Path, **changes: Any) -> None:
    earlier = read_settings(folder)
    if (settings := earlier.model_copy(update=changes)) != earlier:
        write_text(folder / _SETTINGS, settings.model_dump_json(indent=1, exclude_defaults=True))
