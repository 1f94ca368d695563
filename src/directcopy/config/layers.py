"""Putting settings together: flags beat the file, and the file beats the recipe."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any, get_args

import tomli_w

from directcopy.config.choices import BUDGETS, Preset, Recipe
from directcopy.config.schema import Settings, validate
from directcopy.errors import InputError, did_you_mean
from directcopy.files import user_path
from directcopy.sizes import Size, area, as_size

Layer = dict[str, Any]

# Naming one of these asks for a method's own predictor.
_OF_THE_METHOD = ("method", "alpha", "eps", "norm", "freq", "loss")
_WITHOUT_A_TARGET = ("euclidean", "unigrad")  # the losses that `auto` was tuned for as it stands


def read_file(path: str | Path) -> Layer:
    try:
        return tomllib.loads(user_path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the config file {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"The config file {path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"The config file {path} is not valid TOML: {error}. Correct that line.") from error


def to_toml(settings: Settings) -> str:
    return tomli_w.dumps(settings.model_dump(exclude_none=True))


def merge(*layers: Mapping[str, Any]) -> Layer:
    """Later layers win, key by key. A later budget replaces an earlier one, whatever its unit."""
    merged: Layer = {}
    for layer in layers:
        if any(name in layer for name in BUDGETS):
            merged = {key: value for key, value in merged.items() if key not in BUDGETS}
        if layer.get("tau") == 0:  # the online network as the target, from start to end
            merged.pop("tau_final", None)
        for key, value in layer.items():
            merged[key] = merged.get(key, {}) | value if key == "augment" else value
    return merged


def request(config: str | Path | None, flags: Mapping[str, Any]) -> "Request":
    """What the user asked for, in the file and in the flags together."""
    from_file, from_flags = _tidy(read_file(config) if config else {}), _tidy(flags)
    # A flag that replaces one of the file's values also drops the values that went with it.
    stale = []
    if _replaces(from_flags.get("augment", {}), from_file.get("augment", {}), "preset"):
        stale += ["augment"]
    if _replaces(from_flags, from_file, "size"):
        stale += ["view_size", "stored_size"]
        _drop_planned_patches(from_file)
    if _replaces(from_flags, from_file, "method"):
        stale += ["alpha"]
    if from_file.get("loss") in _WITHOUT_A_TARGET:
        if from_flags.get("method") not in (None, from_file.get("method")):
            stale += ["loss", "norm", "eps", "tau"]
        elif "balance" in from_flags:
            from_flags.setdefault("loss", "unigrad")
        if from_flags.get("loss") in _WITHOUT_A_TARGET and _replaces(from_flags, from_file, "loss"):
            stale += ["norm", "eps"]
    asked = merge({key: value for key, value in from_file.items() if key not in stale}, from_flags)
    if "alpha" in asked:
        asked.setdefault("method", "directset")
    return Request(asked)


def patch_area(size: Size, view_size: Size) -> tuple[float, float]:
    """The `crop_area` at which views show things at about the scale at which the encoder will see them."""
    share = min(1, area(view_size) / area(size))
    return max(0.01, round(0.65 * share, 2)), max(0.01, round(min(1, 1.45 * share**0.5), 2))


def _drop_planned_patches(file: Layer) -> None:
    if "view_size" in file and "crop_area" in file.get("augment", {}):
        with suppress(InputError):  # a wrong value is refused later, if it is still there
            s = resolve(file)
            if s.augment.crop_area == patch_area(s.size, s.view_size):
                del file["augment"]["crop_area"]


def _replaces(flags: Layer, file: Layer, name: str) -> bool:
    return name in flags and name in file and flags[name] != file[name]


def _tidy(layer: Mapping[str, Any]) -> Layer:
    tidy = {k: os.fspath(v) if isinstance(v, Path) else v for k, v in layer.items() if v is not None}
    if not isinstance(tidy.get("augment", {}), dict):
        tidy["augment"] = {"preset": tidy["augment"]}
    for name in tidy.keys() & {"size", "view_size", "stored_size"}:
        tidy[name] = as_size(tidy[name])
    if "device" in tidy:
        tidy["device"] = str(tidy["device"])
    return tidy


def _packaged(name: str) -> Layer:
    return tomllib.loads(files("directcopy.config").joinpath(f"{name}.toml").read_text(encoding="utf-8"))


def _one_of(kind: str, value: Any, choices: Any) -> str:
    known = get_args(choices)
    if value not in known:
        hint = did_you_mean(str(value), known)
        raise InputError(f"Unknown {kind} {value!r}.{hint} Choose from: {', '.join(known)}.")
    return str(value)


def variants(asked: Layer) -> dict[str, tuple[str, Layer]]:
    """The variants that a request calls for, each with its cause and its values. Later ones win."""
    pretrained = asked.get("init", "random") != "random"
    named = [name for name in _OF_THE_METHOD if name in asked and asked.get("loss") not in _WITHOUT_A_TARGET]
    balanced = "balance" in asked and "loss" not in asked and not named
    causes = {
        "adamw": asked.get("optimizer") == "adamw" and not pretrained and "optimizer",
        "pretrained": pretrained and "init",
        "unigrad": "balance" if balanced else asked.get("loss") == "unigrad" and "loss",
        "predictor": named and named[0],
        "freq": asked.get("freq", 1) != 1 and "freq",
        str(asked.get("method")): "method" in asked and "method",
    }
    offered = _recipe(asked).get("variant", {})
    return {name: (str(cause), offered[name]) for name, cause in causes.items() if cause and name in offered}


def _recipe(asked: Layer) -> Layer:
    return _packaged(f"recipes/{_one_of('recipe', asked.get('recipe', 'auto'), Recipe)}")


def resolve(asked: Layer, decided: Layer | None = None, also: Sequence[str] = ()) -> Settings:
    """The recipe, its variants, what was `decided` from data and hardware, and last what was `asked`."""
    recipe = _recipe(asked)
    offered = recipe.pop("variant", {})
    preset = _one_of("augment preset", asked.get("augment", {}).get("preset", "photos"), Preset)
    layers = [offered[name] for name in (*also, *variants(asked))]
    return validate(merge(recipe, *layers, decided or {}, {"augment": _packaged("presets")[preset]}, asked))


class Request:
    """What a user asked for, checked once. `training.plan` decides the rest, from the data and the hardware.

    `settings` is the request over its recipe, before any of that is known.
    """

    def __init__(self, asked: Layer) -> None:
        self.asked, self.settings = asked, resolve(asked)

    def __contains__(self, name: str) -> bool:
        return name in self.asked

    def but(self, *changes: Layer) -> "Request":
        return Request(merge(self.asked, *changes))
