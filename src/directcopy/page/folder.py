"""The folder of a labelling project: its files, and what it remembers beside the labels."""

from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from directcopy.core.files import write_text

LABELS, CLASSES, CLASSIFIER, RUN = "labels.csv", "classes.csv", "classifier.safetensors", "run"
_STATE, LOCK = ".label.json", ".label.lock"


class State(BaseModel):
    """No label is in here, so it can be lost."""

    classes: list[str] = []  # in the order of their keys, with those that have no label yet
    port: int = Field(default=0, ge=0, le=65535)
    brought_in: list[int] = []  # a hash of each --labels so far


class Folder:
    def __init__(self, path: Path) -> None:
        self.path, self.state = path, State()
        with suppress(FileNotFoundError, ValidationError):
            self.state = State.model_validate_json((path / _STATE).read_bytes())

    def remember(self, **facts: Any) -> None:
        if (state := self.state.model_copy(update=facts)) != self.state:
            write_text(self.path / _STATE, state.model_dump_json(indent=1))
            self.state = state


def name_for_replaced(path: Path) -> Path:
    """A free name beside `path`, for what would otherwise be lost from it."""
    names = (path.with_stem(f"{path.stem}-replaced-{number}") for number in count(1))
    return next(name for name in names if not name.exists())
