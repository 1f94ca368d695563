"""Timed trainings, ours and lightly's, each in a process of its own, and the JSON file that records them."""

import json
import os
import platform
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
import tomllib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import tomli_w
from joblib import cpu_count

from directcopy.core.files import write_text

HERE = Path(__file__).parent
Result = dict[str, Any]


class Trial(NamedTuple):
    stage: str
    library: str  # "directcopy" or "lightly"
    settings: dict[str, Any]
    score_on: str | None = None  # "test" or "validation"


def labelled_folder(data: Path, out: Path) -> Path:
    """The folder that holds train/ and test/. An archive is unpacked, since lightly reads only folders."""
    if data.is_file():
        if not (unpacked := out / data.name.split(".")[0]).exists():
            out.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=out) as scratch, tarfile.open(data) as archive:
                archive.extractall(Path(scratch) / "all", filter="data")
                (Path(scratch) / "all").rename(unpacked)
        data = unpacked
    for folder in [data, *sorted(data.glob("*"))]:
        if (folder / "train").is_dir() and (folder / "test").is_dir():
            return folder.resolve()
    sys.exit(f"{data} has no train/<class>/ and test/<class>/. Give a folder or tar file that does: DATA=...")


def machine() -> dict[str, Any]:
    processor = platform.processor() or platform.machine()
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        facts = dict(map(str.strip, line.split(":", 1)) for line in lines if ":" in line)
        processor = f"{facts.get('model name', processor)}, family {facts.get('cpu family', 'unknown')}"
    installed = {each.name: each.version for each in metadata.distributions()}
    versions = {name: installed.get(name) for name in ("torch", "lightly", "directcopy")}
    return {"processor": processor, "cores": cpu_count(), **versions}


class Record:
    """Runs trials and keeps their results. With `resume`, those in the file are not run again."""

    def __init__(self, path: Path, data: Path, resume: bool) -> None:
        self.path, self.data, self._lock = path, data, threading.Lock()
        self.content: dict[str, Any] = {"machine": machine(), "data": data.name, "trials": []}
        if resume and path.exists():
            stored = json.loads(path.read_text())
            if any(stored[key] != self.content[key] for key in ("machine", "data")):
                sys.exit(f"{path} is from another machine or other data. Leave --resume out.")
            self.content = stored
        path.parent.mkdir(parents=True, exist_ok=True)

    def save(self, **entries: Any) -> None:
        self.content |= entries
        write_text(self.path, json.dumps(self.content, indent=1) + "\n")

    def run(self, trial: Trial, threads: int | None = None) -> Result:
        for known in self.content["trials"]:
            if trial._asdict().items() <= known.items():
                return known
        limit = {"OMP_NUM_THREADS": str(threads)} if threads else {}
        with tempfile.TemporaryDirectory() as scratch:
            result = trial._asdict() | _train(trial, self.data / "train", Path(scratch), limit)
            if trial.score_on:
                encoder = Path(scratch) / "run" / "encoder.safetensors"
                command = [sys.executable, HERE / "score.py", encoder, self.data, trial.score_on]
                result["linear"] = float(subprocess.check_output(command, env=os.environ | limit))
        with self._lock:
            print(json.dumps(result), file=sys.stderr, flush=True)
            self.save(trials=[*self.content["trials"], result])
        return result

    def side_by_side(self, trials: Iterable[Trial]) -> list[Result]:
        """One core each, which gets the most out of a machine. For ranking settings, not for timing."""
        with ThreadPoolExecutor(cpu_count()) as pool:
            return list(pool.map(lambda trial: self.run(trial, threads=1), trials))


def _train(trial: Trial, images: Path, scratch: Path, limit: dict[str, str]) -> Result:
    """`seconds` runs from the command's start, with empty caches, until the encoder is on the disk."""
    run, ours = scratch / "run", trial.library == "directcopy"
    if ours:
        (config := scratch / "settings.toml").write_text(tomli_w.dumps(trial.settings))
        arguments = ["-m", "directcopy", "train", images, "--out", run, "--config", config, "--json"]
    else:
        arguments = [HERE / "peer.py", images, run, json.dumps(trial.settings)]
    caches = {name: str(scratch / name) for name in ("DIRECTCOPY_CACHE", "TORCHINDUCTOR_CACHE_DIR")}
    with (scratch / "log").open("w+") as log:
        began = time.time()
        process = psutil.Popen(
            [sys.executable, *arguments], env=os.environ | caches | limit, stdout=subprocess.PIPE, stderr=log
        )
        peak = peak_memory(process)
        if process.returncode:
            log.seek(0)
            raise RuntimeError(f"{trial} failed:\n{log.read()}")
    summary = json.loads(process.stdout.read())
    used = tomllib.loads((run / "config.toml").read_text()) if ours else trial.settings
    return {
        "backbone": used["backbone"],
        "seconds": round((run / "encoder.safetensors").stat().st_mtime - began, 1),
        "steps": summary["steps"],
        "images_per_second": summary["images_per_second"],
        "megabytes": round(peak / 1e6),
    }


def peak_memory(process: psutil.Popen) -> int:
    """Waits for the process. Counts its workers too, and the pages that they share only once."""
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [each.memory_full_info() for each in (process, *process.children(recursive=True))]
            peak = max(peak, sum(getattr(each, "pss", each.rss) for each in family))
        time.sleep(1)
    return peak
