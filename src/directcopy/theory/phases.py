"""The outcome of the simulated flow over a grid of η and σ²."""

from dataclasses import dataclass, replace

import numpy as np

from directcopy.core import progress
from directcopy.theory.closed_form import predict
from directcopy.theory.flow import simulate
from directcopy.theory.network import Array
from directcopy.theory.setting import UNSETTLED, Setting, require_count

MAX_SIGMA2 = 4.0


@dataclass(frozen=True, eq=False)
class PhaseMap:
    """Holds the regimes, indexed [η][σ²]. Both axes are the centres of equal cells that start at zero."""

    setting: Setting
    etas: Array
    sigma2s: Array
    regimes: list[list[str]]
    predicted_regimes: list[list[str]]

    def tally(self) -> tuple[int, int, int]:
        """Count the cells that agree with the closed form, that disagree, and that have not settled."""
        simulated = np.array(self.regimes)
        agree = int((simulated == np.array(self.predicted_regimes)).sum())
        unsettled = int((simulated == UNSETTLED).sum())
        return agree, simulated.size - agree - unsettled, unsettled


def phase_map(setting: Setting, grid: int, seed: int) -> PhaseMap:
    """Simulate grid × grid flows, with η from zero to a little above the window."""
    require_count("grid", grid, 2, 200)
    ceiling = predict(setting).window[1]
    centres = (np.arange(grid) + 0.5) / grid
    # At 1.25, no grid has a row on the window's upper edge, where the flow never settles.
    etas, sigma2s = centres * 1.25 * (ceiling if ceiling > 0 else 0.25), centres * MAX_SIGMA2
    rows = [[replace(setting, eta=float(eta), sigma2=float(sigma2)) for sigma2 in sigma2s] for eta in etas]
    regimes = []
    with progress.task("Simulating the grid", grid) as task:
        for row in rows:
            regimes.append([simulate(cell, seed=seed).regime for cell in row])
            task.advance()
    return PhaseMap(setting, etas, sigma2s, regimes, [[predict(cell).regime for cell in row] for row in rows])
