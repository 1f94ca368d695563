"""argparse, with mistakes reported as one message that offers the nearest word."""

import argparse
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, NoReturn, get_args

from directcopy.config.choices import Planes, Precision, Resize
from directcopy.errors import InputError, did_you_mean

RESIZE_HELP = "how an image of other proportions comes to that size (default: squash)"


class Result(NamedTuple):
    """What a command found: `data` for `--json`, `text` for people."""

    data: dict[str, Any]
    text: str


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later flag shares its prefix.
        super().__init__(allow_abbrev=False, **options)

    def add_json_flag(self) -> None:
        """Offer `--json` on this command and on each of its subcommands."""
        for parser in self._family():
            parser.add_argument(
                "--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON object"
            )

    def parse_known_args(self, args: Sequence[str] | None = None, namespace: Any = None) -> Any:  # type: ignore[override]
        # Checked first: argparse would report a misspelt `--out` as a missing one.
        if not self._subparsers:
            flags = self._option_string_actions
            for word in args or ():
                if word == "--":
                    break
                if word.startswith("--") and (flag := word.partition("=")[0]) not in flags:
                    self.error(f"unknown flag {flag}.{did_you_mean(flag, flags)}")
        return super().parse_known_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        end = "" if message.endswith((".", "?")) else "."
        raise InputError(f"{message}{end} See `{self.prog} --help`.")

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            known = [str(choice) for choice in action.choices]
            hint = did_you_mean(str(value), known)
            self.error(f"unknown {action.dest} {value!r}.{hint} Choose from: {', '.join(known)}.")

    def _family(self) -> Iterator["Parser"]:
        yield self
        for action in self._actions:
            if isinstance(action, argparse._SubParsersAction):
                for parser in action.choices.values():
                    yield from parser._family()


def add_model_and_data(
    parser: argparse.ArgumentParser,
    data: str = "the images; all splits are read",
    without_model: str = "",
    whole: bool = False,
) -> None:
    """What every command takes that puts images through an encoder. Some only read them `whole`."""
    add_model(parser, without_model)
    parser.add_argument("data", metavar="DATA", help=data)
    add_device(parser)
    add_reading(parser)
    for flag in ("--tile", "--overlap", "--size", "--resize") if whole else ():
        parser._option_string_actions[flag].help = argparse.SUPPRESS  # kept, to be refused with a reason
    parser.add_argument(
        "--strict", action="store_true", help="refuse unreadable files instead of skipping them"
    )


def add_reading(
    parser: argparse.ArgumentParser, size: str | None = "default: the model's own", embeds: bool = True
) -> None:
    """`size` is the help of --size, or None where that and --resize are among the settings."""
    group = parser.add_argument_group("reading DATA (a run remembers these, and later commands do the same)")
    group.add_argument(
        "--tile", type=int, metavar="PIXELS", help="cut images into tiles; 0 leaves them whole"
    )
    group.add_argument("--overlap", type=float, metavar="SHARE", help="of neighbouring tiles, such as 0.25")
    group.add_argument("--planes", choices=get_args(Planes), help="what to make of a stack (default: first)")
    group.add_argument("--every", type=float, metavar="SECONDS", help="take a video's frames this far apart")
    for name, help in (("include", "read only these files or folders"), ("exclude", "leave these out")):
        group.add_argument(f"--{name}", action="append", metavar="GLOB", help=f"{help}; may be repeated")
    parser.add_argument(
        "--columns", metavar="ROLE=TITLE,...", help="which columns of a table are which: path=id,label=breed"
    )
    if size:
        group.add_argument("--size", metavar="PIXELS|WIDTHxHEIGHT", help=size)
        group.add_argument("--resize", choices=get_args(Resize), help=RESIZE_HELP)
    if size and embeds:
        parser.add_argument(
            "--precision",
            choices=get_args(Precision),
            help="how images are embedded; auto is the fastest way that agrees with float32 "
            "(default: auto for an adapted run and for masks, and otherwise float32)",
        )


def reading_flags(args: argparse.Namespace) -> dict[str, Any]:
    names = ("tile", "overlap", "planes", "every", "include", "exclude", "columns")
    return {name: getattr(args, name) for name in names}


def add_model(parser: argparse.ArgumentParser, without: str = "") -> None:
    """`without` says what happens with no MODEL, for a command that allows that."""
    help = "a run folder, or a pretrained model such as facebook/dinov2-small"
    if without:
        parser.add_argument("model", metavar="MODEL", nargs="?", help=f"{help}; {without}")
    else:
        parser.add_argument("model", metavar="MODEL", help=help)


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:1 or mps")


def add_table(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="FILE", help="a .csv or .parquet file")


def add_map(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument(
        "--map",
        metavar="FILE",
        help=f"with --tile, {what} over the whole image: .png or .jpg, or .tif for GIS",
    )


def add_patch(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--patch",
        type=float,
        metavar="PIXELS",
        help=f"the scale of masks: smaller patches see finer things, and take longer (default: {default})",
    )


def add_labels(parser: argparse.ArgumentParser, help: str, required: bool = False) -> None:
    parser.add_argument(
        "--labels", action="append", required=required, metavar="LABELLED", help=f"{help}; may be repeated"
    )


def keywords(args: argparse.Namespace) -> dict[str, Any]:
    """A command's arguments, as its function takes them."""
    return {name: value for name, value in vars(args).items() if name not in ("command", "handler", "json")}


class Once(argparse.Action):
    """For a flag that users might expect to repeat, where argparse would keep only the last."""

    def __call__(
        self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None
    ) -> None:
        if getattr(namespace, self.dest) is not None:
            parser.error(f"{option} is given twice, and takes one. Run the command once for each")
        setattr(namespace, self.dest, values)
