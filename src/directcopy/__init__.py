"""Unlabeled images in, an image encoder out, by DirectCopy (Wang, Chen, Du, Tian 2021).

The names in `__all__` and in `directcopy.theory.__all__` are public. The rest is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from directcopy.errors import CollapseError, InputError

if TYPE_CHECKING:
    from directcopy.api import load, train
    from directcopy.artifacts.encoder import Encoder
    from directcopy.data import read_image
    from directcopy.nn.predictors import DirectCopy, DirectPred, DirectSet

__version__ = "0.1.0"

__all__ = [
    "CollapseError",
    "DirectCopy",
    "DirectPred",
    "DirectSet",
    "Encoder",
    "InputError",
    "load",
    "read_image",
    "train",
]

# Imported on first use, so that `--help` and `directcopy.theory` start without torch.
_HOMES = {
    "DirectCopy": "nn.predictors",
    "DirectPred": "nn.predictors",
    "DirectSet": "nn.predictors",
    "Encoder": "artifacts.encoder",
    "load": "api",
    "read_image": "data",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"directcopy.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'directcopy' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
