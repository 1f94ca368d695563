"""The files of a run, and reading them. No file in it depends on where the folder lies."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from directcopy.core.config.layers import PLANNED, read_config, read_file
from directcopy.core.config.schema import Settings, validate
from directcopy.core.errors import InputError
from directcopy.core.files import user_path, write_text
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.file import load_encoder
from directcopy.encoder.versions import FORMAT_VERSION, refusing_damage, require_known

CONFIG = "config.toml"
ABOUT = "run.json"
METRICS = "metrics.jsonl"
ENCODER = "encoder.safetensors"
START = "start.safetensors"
CHECKPOINT = "checkpoint.pt"
HEALTHY_CHECKPOINT = "checkpoint-healthy.pt"
ADAPTATION = "adaptation.json"
SKIPPED = "skipped.json"
EVALUATION = "eval.json"
REPORT = "report.html"
TENSORBOARD = "tensorboard"

# In the order in which they are removed. `ABOUT` goes last and comes first, so a killed run is recognised.
_WEIGHTS = (ENCODER, CHECKPOINT, HEALTHY_CHECKPOINT, START)
FILES = (EVALUATION, REPORT, *_WEIGHTS, METRICS, ADAPTATION, SKIPPED, CONFIG, ABOUT)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def open(cls, path: str | Path) -> "RunFolder":
        """Open an existing run, provided that this release knows its format."""
        run = cls(user_path(path))
        if not run.path.is_dir():
            raise InputError(f"There is no run folder {path}. Name one that `adapt` or `train` wrote.")
        if not run.existing():
            raise InputError(f"{path} holds no run. Name a folder that `adapt` or `train` wrote.")
        run.about()
        return run

    def existing(self) -> list[str]:
        return [name for name in FILES if (self.path / name).exists()]

    def holds_record(self, name: str = ABOUT, key: str = "format_version") -> bool:
        """Return whether directcopy began a run here, or whatever else keeps this `key` in its record."""
        with suppress(InputError, LookupError, TypeError):
            value = (record := self.read_json(name))[key]
            return "data" in record or bool(value > FORMAT_VERSION)  # a later format may hold anything
        return False

    def files(self) -> list[Path]:
        """Return the paths that a new run here would replace or remove."""
        events = (self.path / TENSORBOARD).glob("events.out.tfevents.*")
        return [*events, *(self.path / name for name in FILES)]

    def clear(self) -> None:
        for file in self.files():
            file.unlink(missing_ok=True)

    def file(self, name: str) -> Path:
        """Return the path of a file that the run must have."""
        if not (self.path / name).is_file():
            raise InputError(
                f"The run folder {self.path} has no {name}. Copy the whole folder again or, if it was cut "
                "short, finish it with `train --resume` or repeat it with `adapt --overwrite`."
            )
        return self.path / name

    def read_json(self, name: str) -> Any:
        with refusing_damage(self.path / name):
            return json.loads(self.file(name).read_bytes())

    def write_json(self, name: str, value: Any) -> None:
        write_text(self.path / name, json.dumps(value, indent=1) + "\n")

    def about(self) -> dict[str, Any]:
        """Return `format_version`, `data`, `fingerprint`, `images`, `status`, and at the end `summary`."""
        about: dict[str, Any] = self.read_json(ABOUT)
        with refusing_damage(self.path / ABOUT):
            require_known(about["format_version"], self.path)
        return about

    def record(self, **facts: Any) -> None:
        """Add facts to `about`."""
        known = self.about() if (self.path / ABOUT).exists() else {}
        self.write_json(ABOUT, known | {"format_version": FORMAT_VERSION} | facts)

    def settings(self) -> Settings:
        values = read_file(self.file(CONFIG))
        return validate({name: value for name, value in values.items() if name != PLANNED})

    def planned(self) -> set[str]:
        """Return the dotted names of the settings that nobody asked for."""
        return read_config(self.file(CONFIG))[1]

    def encoder(self) -> Encoder:
        return load_encoder(self.file(ENCODER))

    def start(self) -> Encoder:
        """Load the encoder as it was before the first step."""
        return load_encoder(self.file(START))

    def metrics(self) -> list[dict[str, Any]]:
        """Return the logged steps. A last line that a kill has torn is left out."""
        with refusing_damage(self.path / METRICS):
            return [json.loads(line) for line in self.file(METRICS).read_bytes().split(b"\n")[:-1] if line]
