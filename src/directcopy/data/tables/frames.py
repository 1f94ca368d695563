"""A result's table as a pandas DataFrame."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from directcopy.core.errors import import_extra

if TYPE_CHECKING:
    import pandas

Columns = dict[str, Sequence[str] | np.ndarray]


def frame(columns: Columns) -> "pandas.DataFrame":
    """Make a DataFrame of the columns that a command writes, without the quotes that guard a spreadsheet."""
    pandas = import_extra("pandas", "pandas", "to_frame()")
    # Text is kept as objects, because pandas' own type for it refuses a file name that is not Unicode.
    return pandas.DataFrame(
        {
            name: column if isinstance(column, np.ndarray) else pandas.Series(list(column), dtype=object)
            for name, column in columns.items()
        }
    )
