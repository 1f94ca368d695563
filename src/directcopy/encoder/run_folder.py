"""The files of a run, and reading them. No file in it depends on where the folder lies."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from directcopy.core.config.layers import PLANNED, read_config, read_file
from directcopy.core.config.schema import Settings, validate
from directcopy.core.errors import InputError
from directcopy.core.files import user_path, write_text
from directcopy.encoder.encoder import Encoder
from directcopy.encoder.file import load_encoder
from directcopy.encoder.versions import FORMAT_VERSION, damaged, require_known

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

FILES = (
    ENCODER,
    CHECKPOINT,
    HEALTHY_CHECKPOINT,
    EVALUATION,
    REPORT,
    METRICS,
    ADAPTATION,
    SKIPPED,
    START,
    ABOUT,
    CONFIG,
)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def open(cls, path: str | Path) -> "RunFolder":
        """An existing run, in a format that this release knows."""
        run = cls(user_path(path))
        if not run.path.is_dir():
            raise InputError(f"There is no run folder {path}. Name one that `adapt` or `train` wrote.")
        if not run.existing():
            raise InputError(f"{path} holds no run. Name a folder that `adapt` or `train` wrote.")
        run.about()
        return run

    def existing(self) -> list[str]:
        return [name for name in FILES if (self.path / name).exists()]

    def clear(self) -> None:
        """Remove an earlier run's files, and nothing else."""
        for name in FILES:
            (self.path / name).unlink(missing_ok=True)
        for events in (self.path / TENSORBOARD).glob("events.out.tfevents.*"):
            events.unlink()

    def file(self, name: str) -> Path:
        if not (self.path / name).is_file():
            raise InputError(
                f"The run folder {self.path} has no {name}. Copy the whole folder again or, "
                "if its training was cut short, finish it with `train --resume`."
            )
        return self.path / name

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(self.file(name).read_bytes())
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise damaged(self.path / name) from error

    def write_json(self, name: str, value: Any) -> None:
        write_text(self.path / name, json.dumps(value, indent=1) + "\n")

    def about(self) -> dict[str, Any]:
        """`format_version`, `data`, `fingerprint`, `images`, `status`, and at the end `summary`."""
        about = self.read_json(ABOUT)
        if not isinstance(about, dict) or not isinstance(about.get("format_version"), int):
            raise damaged(self.path / ABOUT)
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
        """The dotted names of the settings that nobody asked for."""
        return read_config(self.file(CONFIG))[1]

    def encoder(self) -> Encoder:
        return load_encoder(self.file(ENCODER))

    def start(self) -> Encoder:
        """The encoder as it was before the first step."""
        return load_encoder(self.file(START))

    def metrics(self) -> list[dict[str, Any]]:
        """The logged steps. A last line that a kill has torn is left out."""
        try:
            return [json.loads(line) for line in self.file(METRICS).read_bytes().split(b"\n")[:-1] if line]
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise damaged(self.path / METRICS) from error
