"""Putting settings together: flags beat the file, and the file beats the recipe."""

import codecs
import os
import tomllib
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any, get_args

import tomli_w

from directcopy.core.config.choices import BUDGETS, Preset, Recipe
from directcopy.core.config.schema import Augment, Settings, flat, validate
from directcopy.core.errors import InputError, did_you_mean
from directcopy.core.files import user_path
from directcopy.core.sizes import Size, area, as_size

Layer = dict[str, Any]

# Naming one of these asks for a method's own predictor.
_OF_THE_METHOD = ("method", "alpha", "eps", "norm", "freq", "loss")
_WITHOUT_A_TARGET = ("euclidean", "unigrad")  # the losses that `auto` was tuned for as it stands

# When a flag replaces a file's setting, these cannot outlive the old value...
_BOUND = {
    "size": ("view_size", "stored_size"),
    "method": ("alpha",),
    "augment.preset": tuple(f"augment.{key}" for key in Augment.model_fields),
}
# ...and these are planned anew, unless somebody asked for them.
_FOLLOWERS = {
    "size": ("augment.crop_area",),
    "method": ("loss", "norm", "eps", "mu", "tau", "lr", "predictor_hidden"),
    "loss": ("norm", "eps"),
}

PLANNED = "planned"
_ABOUT_PLANNED = """\
# A record, which sets nothing: these were not asked for, but planned from the recipe, the data and the
# hardware. To change a setting, edit it above.
"""


def read_file(path: str | Path) -> Layer:
    try:
        content = user_path(path).read_bytes()
        is_utf16 = content.startswith(codecs.BOM_UTF16_LE)  # as PowerShell 5 writes it
        return tomllib.loads(content.decode("utf-16" if is_utf16 else "utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the config file {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"The config file {path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"The config file {path} is not valid TOML: {error}. Correct that line.") from error


def to_toml(settings: Settings, planned: Set[str] = frozenset()) -> str:
    """Return a config file with every setting, and a record of those whose dotted names are `planned`."""
    values = settings.model_dump(exclude_none=True)
    record = nested({name: value for name, value in dotted(values).items() if name in planned})
    return tomli_w.dumps(values) + (f"\n{_ABOUT_PLANNED}{tomli_w.dumps({PLANNED: record})}" if record else "")


def read_config(path: str | Path) -> tuple[Layer, set[str]]:
    """Return a file's settings, and the names of those that were planned and not edited since."""
    values = read_file(path)
    record, values = values.pop(PLANNED, None), _tidy(values)
    if record is None:
        return values, _presumably_planned(values)
    if not isinstance(record, dict):
        raise InputError(f"In {path}, {PLANNED} is a run's record and no setting. Leave it out.")
    stated = dotted(values)
    return values, {name for name, value in dotted(_tidy(record)).items() if stated.get(name) == value}


def _presumably_planned(values: Layer) -> set[str]:
    """Guess which settings were planned, in an older run's file that has no record of it."""
    planned = {}
    with suppress(InputError):  # a wrong value is refused later, if it is still there
        if values.get("loss") in _WITHOUT_A_TARGET:
            planned = flat(resolve({name: values[name] for name in ("recipe", "loss") if name in values}))
            planned = {name: planned[name] for name in ("loss", "norm", "eps", "tau")}
        if "view_size" in values:
            s = resolve(values)
            planned["augment.crop_area"] = list(patch_area(s.size, s.view_size))
    return {name for name, value in dotted(values).items() if name in planned and planned[name] == value}


def dotted(layer: Mapping[str, Any]) -> Layer:
    """Flatten the table `augment` into keys such as `augment.hue`."""
    top = {name: value for name, value in layer.items() if name != "augment"}
    return top | {f"augment.{key}": value for key, value in layer.get("augment", {}).items()}


def nested(values: Mapping[str, Any]) -> Layer:
    """Gather keys such as `augment.hue` into the table `augment`."""
    layer: Layer = {}
    for name, value in values.items():
        key = name.removeprefix("augment.")
        (layer if key == name else layer.setdefault("augment", {}))[key] = value
    return layer


def merge(*layers: Mapping[str, Any]) -> Layer:
    """Merge layers so that later ones win. A later budget replaces an earlier one, whatever its unit."""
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
    """Combine a config file and flags into what the user asks for."""
    (from_file, planned), from_flags = read_config(config) if config else ({}, set()), _tidy(flags)
    before, now = dotted(from_file), dotted(from_flags)
    new = {name for name in now if before.get(name) != now[name]}
    if "balance" in now and before.get("loss") == "euclidean" and "method" not in new and "loss" not in now:
        now["loss"], new = "unigrad", new | {"loss"}  # the loss in which it has a say
    stale = {key for name in new & before.keys() for key in _BOUND.get(name, ())}
    stale |= {key for name in new for key in _FOLLOWERS.get(name, ())} & planned
    asked = merge(nested({name: value for name, value in before.items() if name not in stale}), nested(now))
    if "alpha" in asked:
        asked.setdefault("method", "directset")
    return Request(asked, planned - now.keys(), config)


def patch_area(size: Size, view_size: Size) -> tuple[float, float]:
    """Return the `crop_area` at which views show things at about the scale that the encoder will see."""
    share = min(1, area(view_size) / area(size))
    return max(0.01, round(0.65 * share, 2)), max(0.01, round(min(1, 1.45 * share**0.5), 2))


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
    return tomllib.loads(files("directcopy.core.config").joinpath(f"{name}.toml").read_text(encoding="utf-8"))


def _one_of(kind: str, value: Any, choices: Any) -> str:
    known = get_args(choices)
    if value not in known:
        hint = did_you_mean(str(value), known)
        raise InputError(f"Unknown {kind} {value!r}.{hint} Choose from: {', '.join(known)}.")
    return str(value)


def variants(asked: Layer) -> dict[str, tuple[str, Layer]]:
    """Return the cause and the values of each variant that a request calls for. Later ones win."""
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
    """Lay the settings over one another: the recipe, its variants, the `decided` and last the `asked`."""
    recipe = _recipe(asked)
    offered = recipe.pop("variant", {})
    preset = _one_of("augment preset", asked.get("augment", {}).get("preset", "photos"), Preset)
    layers = [offered[name] for name in (*also, *variants(asked))]
    return validate(merge(recipe, *layers, decided or {}, {"augment": _packaged("presets")[preset]}, asked))


class Request:
    """What a user asked for, checked once. `training.plan` decides the rest, from the data and the hardware.

    `settings` is the request over its recipe, before any of that is known. `inherited` names those values
    in `asked` that an earlier run planned: they bind as the others do, but are recorded as planned.
    `inputs` are the config `file` and the starting weights, which no output may replace.
    """

    def __init__(self, asked: Layer, inherited: Set[str] = frozenset(), file: str | Path | None = None):
        self.asked, self.inherited, self.settings = asked, inherited, resolve(asked)
        self.inputs = [file, None if (init := self.settings.init) in ("random", "pretrained") else init]

    def __contains__(self, name: str) -> bool:
        return name in self.asked

    @property
    def planned(self) -> set[str]:
        """The dotted names of all the settings that nobody asked for."""
        return flat(self.settings).keys() - (dotted(self.asked).keys() - self.inherited)

    def but(self, *changes: Layer) -> "Request":
        """Return this request with some settings changed."""
        return Request(merge(self.asked, *changes), self.inherited - dotted(merge(*changes)).keys())

    def inheriting(self, values: Mapping[str, Any]) -> "Request":
        """Return this request, with an earlier run's `values` for the dotted names that it leaves open."""
        taken = {name: values[name] for name in values.keys() - dotted(self.asked).keys()}
        return Request(merge(nested(taken), self.asked), self.inherited | taken.keys())
