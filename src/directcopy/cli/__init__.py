"""The command line: parse, call, print.

Each command is a module with `add_arguments(parser)`, `run(args) -> Result` and `JSON_KEYS`, which names
the keys that `--json` prints. It imports what is slow (torch, NumPy) inside `run`, so that `--help` answers
at once. `label` prints its result itself, since it goes on running.

`make docs` copies the help texts into docs/commands.md.
"""

import gc
import io
import json
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from directcopy import __version__
from directcopy.cli.parser import Parser
from directcopy.core import progress
from directcopy.core.errors import CollapseError, InputError, RunError
from directcopy.core.files import NO_ROOM, NoRoom
from directcopy.core.launch import is_first_process
from directcopy.core.memory import is_out_of_memory, prefer_huge_pages

COMMANDS = {
    "demo": "train and score an encoder on built-in digits, with no download",
    "label": "label your images in a browser, and get a class for every image",
    "adapt": "fit a pretrained model to your images, in minutes and without labels",
    "train": "learn an encoder from scratch, without labels",
    "eval": "use labelled images to test whether adapting or training helped",
    "pick": "choose the images most worth labelling",
    "classify": "give every image a class, from a few labels",
    "distil": "make a saved classifier about ten times as fast",
    "segment": "give every pixel a class, from a few clicks, and measure areas",
    "count": "find and count objects, from clicks in an image or two",
    "cluster": "sort the images into groups, without labels",
    "duplicates": "find copies, also resized, cropped or mirrored ones",
    "outliers": "score how unusual each image is, and show where",
    "embed": "write one vector per image",
    "similar": "find the images that are most like a given one",
    "report": "write a page that shows what an encoder makes of the images",
    "export": "write an encoder or a classifier for use without directcopy",
    "check": "say what is in the data, and what is wrong with it",
    "cache": "list or clear the cache of pixels and vectors",
    "theory": "simulate the paper's linear theory",
    "reproduce": "run the paper's tables and ablations",
}


def parser_for(argv: Sequence[str]) -> Parser:
    """Only the command that `argv` begins with gets its arguments, so that no other is imported."""
    parser = Parser(
        prog="directcopy",
        description="Give every image a class from a few dozen labels, and measure how good the classes are.",
        epilog="To start: directcopy label YOUR_FOLDER --out project. Every command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=f"directcopy {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, job in COMMANDS.items():
        command = commands.add_parser(name, help=job, description=f"{job[0].upper()}{job[1:]}.")
        if name in argv[:1]:
            module = import_module(f"directcopy.cli.{name}")
            module.add_arguments(command)
            command.add_json_flag(module.JSON_KEYS)
            command.set_defaults(handler=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    argv = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    speaks = is_first_process()
    _prepare_streams()
    prefer_huge_pages()
    # Full collections find nothing while torch is imported, and take a sixth of that time.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    try:
        args = parser_for(argv).parse_args(argv)
        from directcopy.core.terminal import Terminal

        with progress.listening(Terminal() if speaks else progress.Silence()):
            result = args.handler(args)
        if speaks and result:
            text = json.dumps(result.data, allow_nan=False) if getattr(args, "json", False) else result.text
            print(progress.legible(text), flush=True)
    except InputError as error:
        return _fail(f"error: {error}", 2)
    except CollapseError as error:
        return _fail(f"error: {error}" if speaks else "", 3)
    except BrokenPipeError:  # as in `directcopy check DATA | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (RunError, OSError) as error:
        return _fail(f"error: {_explained(error)}", 1)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        return _fail("error: There is too little memory for this. Give a smaller --size or fewer images.", 1)
    except KeyboardInterrupt as stop:
        return _fail((str(stop) or "Stopped.") if speaks else "", 1)
    return 0


def _explained(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno in NO_ROOM and not isinstance(error, NoRoom):
        return f"{error.strerror}. Make room for the output, or set DIRECTCOPY_CACHE to a larger disk."
    return str(error)


def _prepare_streams() -> None:
    """Let any character be printed. Files and pipes get UTF-8, where Windows would give them a code page."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            is_chosen = stream.isatty() or os.environ.get("PYTHONIOENCODING")
            stream.reconfigure(encoding=None if is_chosen else "utf-8", errors="backslashreplace")


def _fail(message: str, status: int) -> int:
    if message:
        print(progress.legible(message), file=sys.stderr)
    return status
