"""Writing the logged steps to `metrics.jsonl`, and to TensorBoard."""

import json
import math
from typing import Any

from directcopy.core.files import write_text
from directcopy.encoder.run_folder import METRICS, TENSORBOARD, RunFolder


class Journal:
    def __init__(self, run: RunFolder, step: int, tensorboard: bool) -> None:
        """Go on after `step`. Lines past it belong to steps that are about to be taken again."""
        self._path = run.path / METRICS
        kept = [row for row in run.metrics() if row["step"] <= step] if step and self._path.exists() else []
        write_text(self._path, "".join(json.dumps(row) + "\n" for row in kept))
        self._board = None
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(str(run.path / TENSORBOARD), purge_step=step + 1)

    def write(self, row: dict[str, Any]) -> None:
        row = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in row.items()}
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
        if self._board:
            for name, value in row.items():
                if isinstance(value, float):
                    self._board.add_scalar(name, value, row["step"])

    def close(self) -> None:
        if self._board:
            self._board.close()
