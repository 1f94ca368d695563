"""Quoting the commands that directcopy prints, so that they can be pasted into the user's shell."""

import re
import shlex
import sys
from contextlib import suppress
from functools import cache
from typing import Literal

Shell = Literal["posix", "cmd", "powershell"]

_WINDOWS_SHELLS: dict[str, Shell] = {
    "cmd.exe": "cmd",
    "powershell.exe": "powershell",
    "pwsh.exe": "powershell",
    "bash.exe": "posix",
}


@cache
def user_shell() -> Shell:
    """Return the kind of shell that started this process. cmd's quotes serve where Windows does not tell."""
    if sys.platform != "win32":
        return "posix"
    import psutil

    with suppress(psutil.Error):
        for parent in psutil.Process().parents():
            if shell := _WINDOWS_SHELLS.get(parent.name().lower()):
                return shell
    return "cmd"


def quote(word: object) -> str:
    """Return one argument, such as a path, as it must be typed."""
    text, shell = str(word), user_shell()
    if shell == "posix":
        return shlex.quote(text)
    if re.fullmatch(r"[\w./\\:=+-]+", text):
        return text
    text = re.sub(r"\\+$", "/", text)  # a program would read a folder's last backslash as an escape
    if shell == "powershell":
        return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", text) + "'"
    # cmd fills in %NAME% even within quotes, and ^ escapes only outside them.
    parts = (re.sub(r'(\\*)("|$)', r"\1\1\2\2", part) for part in text.split("%"))
    return "^%".join(f'"{part}"' for part in parts)


def command_line(*words: object) -> str:
    """Return a program and its arguments as one line."""
    line = " ".join(map(quote, words))
    return f"& {line}" if user_shell() == "powershell" and line.startswith("'") else line
