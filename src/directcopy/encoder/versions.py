"""The version of the run folder's format. Every release opens all earlier versions."""

from pathlib import Path

from directcopy.core.errors import InputError

FORMAT_VERSION = 4


def require_known(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this directcopy reads up to version {FORMAT_VERSION}. "
            "Install a newer directcopy."
        )


def damaged(path: Path) -> InputError:
    return InputError(
        f"{path} is damaged, or is not directcopy's. Copy the run folder again, or train again."
    )
