"""Write commands.md from the help texts, and settings.md from the settings' docstrings: `make docs`."""

import argparse
import ast
import inspect
import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

from directcopy.cli import COMMANDS, parser_for
from directcopy.core.config.schema import Augment, Settings

COMMANDS_PREFACE = """\
# Commands and flags

`make docs` writes this page from the commands' `--help`. A *run* is the folder that `adapt` or `train`
writes. It holds an *encoder*, which *embeds* an image by turning it into a vector of numbers.

Results go to standard output, and progress and warnings to standard error. Paths in results are relative to
`DATA`, and accuracies are in percent. `--json` prints the result as one JSON object. Its keys are explained
by the matching Python result, as in `help(directcopy.Classification)`.

The exit status is 0 for success, 2 if the input or the settings are wrong, 3 if training collapsed, and 1 for
anything else, such as Ctrl-C or a full disk."""

SETTINGS_PREFACE = """\
# Settings of training

`make docs` writes this page from the code. [training.md](training.md#settings) says how to give a setting,
and [method.md](method.md) explains the symbols."""

# These stand once, at the top, even where a command words them in its own way.
SHARED = "MODEL DATA --device --strict --seed --precision --columns --tile --overlap --planes --every"
SHARED += " --include --exclude --size --resize --map --sample --overwrite"


def subcommands(parser: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    groups = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    return dict(groups[0].choices) if groups else {}


def arguments(parser: argparse.ArgumentParser) -> dict[str, argparse.Action]:
    hidden = (argparse._HelpAction, argparse._SubParsersAction)
    shown = [a for a in parser._actions if not isinstance(a, hidden) and a.help != argparse.SUPPRESS]
    return {
        str(action.option_strings[0] if action.option_strings else action.metavar): action for action in shown
    }


def spelled(action: argparse.Action) -> str:
    choices = "{" + ",".join(action.choices) + "}" if action.choices else ""
    value = "" if action.nargs == 0 else str(action.metavar or choices or action.dest.upper())
    words = " ".join([*action.option_strings, value]).strip() + " ..." * (action.nargs == "+")
    return f"[{words}]" if action.nargs == "?" else words


def entry(action: argparse.Action) -> str:
    meaning = (str(action.help) % vars(action)).replace("print one JSON object, with", "gives")
    return f"- `{spelled(action)}`: {meaning}."


def own_entries(name: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    """The flags of `train` that are settings are only named, since settings.md explains them."""
    own = {flag: action for flag, action in arguments(parser).items() if flag not in SHARED.split()}
    trains = name in ("train", "reproduce")
    settings = [flag for flag, action in own.items() if trains and action.dest in Settings.model_fields]
    yield from (entry(action) for flag, action in own.items() if flag not in settings)
    if name == "train":
        yield f"- These [settings](settings.md) are flags too: {', '.join(f'`{flag}`' for flag in settings)}."
    elif settings:
        yield "- The flags of `train` change the recipe."


def experiments(parser: argparse.ArgumentParser) -> str:
    lines = [f"- `{name}`: {own.description}" for name, own in subcommands(parser).items()]
    return "\n".join(
        [*lines, "", "Each lists its flags with `--help`. [theory.md](theory.md) explains the symbols."]
    )


def commands_page() -> str:
    parsers = {name: subcommands(parser_for([name]))[name] for name in COMMANDS}
    everyone = [arguments(parser) for parser in parsers.values()]
    shared = [Counter(entry(own[flag]) for own in everyone if flag in own) for flag in SHARED.split()]
    parts = [
        COMMANDS_PREFACE,
        "## Shared by several commands",
        "\n".join(wordings.most_common(1)[0][0] for wordings in shared),
    ]
    for name, parser in parsers.items():
        needed = [a for a in arguments(parser).values() if a.required or not a.option_strings]
        needed.sort(key=lambda action: bool(action.option_strings))
        usage = " ".join(
            ["directcopy", name, *map(spelled, needed), *["EXPERIMENT"] * bool(subcommands(parser))]
        )
        parts += [f"## {name}", f"`{usage}`: {parser.description}"]
        parts.append(experiments(parser) if subcommands(parser) else "\n".join(own_entries(name, parser)))
    return "\n\n".join(parts) + "\n"


def described(model: type[Settings | Augment]) -> Iterator[str]:
    """A line for each field, from the docstring under it. A comment above a field becomes a heading."""
    source = inspect.getsource(model)
    (definition,) = ast.parse(source).body
    places = {
        field.target.id: (source.splitlines()[field.lineno - 2].strip(), " ".join(below.value.value.split()))
        for field, below in itertools.pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
    }
    for name, field in model.model_fields.items():
        if name != "augment":
            above, meaning = places[name]  # a KeyError here means that a setting has no docstring
            if above.startswith("# "):
                yield f"\n#{above.removesuffix('.')}\n"
            choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
            listed = f" ({', '.join(choices)})" if choices else ""
            yield f"- `{name}`{listed}: {meaning}"


def settings_page() -> str:
    parts = [SETTINGS_PREFACE, "\n".join(described(Settings)), "## The table `[augment]`"]
    parts += ["These changes make a view of an image, in this order.", "\n".join(described(Augment))]
    return "\n\n".join(parts) + "\n"


PAGES = {"commands.md": commands_page, "settings.md": settings_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        Path(__file__).with_name(name).write_text(page(), "utf-8")
