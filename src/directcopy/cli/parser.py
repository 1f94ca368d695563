"""argparse, with mistakes reported as one message that offers the nearest word."""

import argparse
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, NoReturn, get_args

from directcopy.core.config.choices import Planes, Precision, Resize
from directcopy.core.errors import InputError, did_you_mean

DATA_HELP = (
    "a folder of images, an archive, an array file, a table of paths or boxes, a URL or a data set's name"
)
DEVICE_HELP = "where to compute: auto (the default), cpu, cuda, cuda:1 or mps"
RESIZE_HELP = (
    "stretch an image of other proportions (squash, the default), keep its middle (crop), or add black bars "
    "(pad)"
)
STRICT_HELP = "stop at an unreadable file instead of skipping it"


class Result(NamedTuple):
    """A command's result: `data` for `--json`, and `text` for people."""

    data: dict[str, Any]
    text: str


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later flag shares its prefix.
        super().__init__(allow_abbrev=False, **options)

    def add_json_flag(self, keys: str) -> None:
        """Offer `--json` on this command and on each of its subcommands."""
        for parser in self._family():
            parser.add_argument(
                "--json",
                action="store_true",
                default=argparse.SUPPRESS,
                help=f"print one JSON object, with {keys}",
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


def _general(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Return the group of flags that most commands share, which `--help` lists after a command's own."""
    title = "general flags"
    made = [group for group in parser._action_groups if group.title == title]
    return made[0] if made else parser.add_argument_group(title)


def add_model_and_data(
    parser: argparse.ArgumentParser,
    data: str = DATA_HELP,
    without_model: str = "",
    whole: bool = False,
) -> None:
    """Add the arguments of a command that puts images through an encoder. `whole` is as in `add_reading`."""
    add_model(parser, without_model)
    parser.add_argument("data", metavar="DATA", help=data)
    add_device(parser)
    add_reading(parser, whole=whole)
    add_strict(parser)


def add_reading(
    parser: argparse.ArgumentParser,
    size: str | None = "the size at which the model sees each image (default: the model's own)",
    embeds: bool = True,
    whole: bool = False,
) -> None:
    """Add the flags for reading DATA.

    `size` is the help of --size, or None to leave out that and --resize. A command that reads images `whole`
    has no --tile, --overlap, --size or --resize.
    """
    group = parser.add_argument_group("reading DATA (a run remembers these flags for later commands)")
    if not whole:
        help = "cut images into square tiles of this side; 0 leaves them whole"
        group.add_argument("--tile", type=int, metavar="PIXELS", help=help)
        help = "how much neighbouring tiles overlap, such as 0.25"
        group.add_argument("--overlap", type=float, metavar="SHARE", help=help)
    group.add_argument(
        "--planes",
        choices=get_args(Planes),
        help="read a stack as its first plane (the default), as an image for each plane, as each pixel's "
        "largest value, or as one image whose bands are the planes",
    )
    group.add_argument("--every", type=float, metavar="SECONDS", help="take a video's frames this far apart")
    for name, help in (
        ("include", "read only the files or folders that match"),
        ("exclude", "leave out the files or folders that match"),
    ):
        group.add_argument(f"--{name}", action="append", metavar="GLOB", help=f"{help}; may be repeated")
    _general(parser).add_argument(
        "--columns",
        metavar="ROLE=TITLE,...",
        help="say which columns of a table are which, as in path=id,label=breed",
    )
    help = "take a random N of the images, the same for every command"
    _general(parser).add_argument("--sample", type=int, metavar="N", help=help)
    if size and not whole:
        group.add_argument("--size", metavar="PIXELS|WIDTHxHEIGHT", help=size)
        group.add_argument("--resize", choices=get_args(Resize), help=RESIZE_HELP)
    if size and embeds:
        _general(parser).add_argument(
            "--precision",
            choices=get_args(Precision),
            help="the number format for embedding; auto is the fastest that agrees with float32 "
            "(default: auto for an adapted run and for masks, and otherwise float32)",
        )


def reading_flags(args: argparse.Namespace) -> dict[str, Any]:
    names = ("tile", "overlap", "planes", "every", "include", "exclude", "columns", "sample")
    return {name: getattr(args, name) for name in names}


def add_model(parser: argparse.ArgumentParser, without: str = "") -> None:
    """Add MODEL. If `without` says what happens with no MODEL, it is optional."""
    help = "a run folder, a file that --save wrote, or a pretrained model such as facebook/dinov2-small"
    if without:
        parser.add_argument("model", metavar="MODEL", nargs="?", help=f"{help}; {without}")
    else:
        parser.add_argument("model", metavar="MODEL", help=help)


def add_device(parser: argparse.ArgumentParser) -> None:
    _general(parser).add_argument("--device", default="auto", help=DEVICE_HELP)


def add_strict(parser: argparse.ArgumentParser) -> None:
    _general(parser).add_argument("--strict", action="store_true", help=STRICT_HELP)


def add_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, help="another number gives other random choices")


def add_table(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", required=True, metavar="FILE", help="the table to write, as .csv or .parquet"
    )
    add_overwrite(parser)


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    _general(parser).add_argument(
        "--overwrite",
        action="store_true",
        help="replace outputs that directcopy did not write, or that someone has changed since",
    )


def add_map(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--map",
        metavar="FILE",
        help="lay the tiles' results over the whole image, as .png or .jpg to look at, or .tif for a GIS",
    )


def add_patch(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--patch",
        type=float,
        metavar="PIXELS",
        help=f"the side of a patch; smaller ones see finer things, and take longer (default: {default})",
    )


def add_units(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--units",
        choices=("pixels", "fraction", "percent", "calibrated"),
        help="what the marks' x and y count; calibrated is the image's own unit, or a map's coordinates",
    )


def add_labels(parser: argparse.ArgumentParser, help: str, required: bool = False) -> None:
    parser.add_argument(
        "--labels", action="append", required=required, metavar="LABELLED", help=f"{help}; may be repeated"
    )


def keywords(args: argparse.Namespace) -> dict[str, Any]:
    """Return a command's arguments, as its function takes them."""
    return {name: value for name, value in vars(args).items() if name not in ("command", "handler", "json")}


class Once(argparse.Action):
    """Refuses a flag that is given twice, where argparse would keep only the last."""

    def __call__(
        self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None
    ) -> None:
        if getattr(namespace, self.dest) is not None:
            parser.error(f"{option} is given twice, and takes one. Run the command once for each")
        setattr(namespace, self.dest, values)
