"""Every setting of a run. `docs/settings.md` says what each one means.

A stored `config.toml` must keep its meaning, so a new setting's default is the behaviour from before it
existed. What users get by default comes from the recipes.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from directcopy.config.choices import BUDGETS, DIRECT_METHODS, Method, Norm, Preset, Recipe, Resize
from directcopy.errors import InputError, did_you_mean
from directcopy.sizes import Size, area, as_size, shown, sides


def _for_both_views(value: Any) -> Any:
    return (value, value) if isinstance(value, int | float) else value


def _size(value: Any) -> Size:
    size = as_size(value)
    if min(sides(size)) < 8 or max(sides(size)) > 8192 or area(size) > 2048**2:
        raise ValueError(
            f"A size cannot be {shown(size)}. Give sides of 8 or more, and at most 2048×2048 in all."
        )
    return size


Chance = Annotated[float, Field(ge=0, le=1)]
ChancePerView = Annotated[tuple[Chance, Chance], BeforeValidator(_for_both_views)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]
Area = Annotated[float, Field(gt=0, le=1)]
Side = Annotated[Size, BeforeValidator(_size)]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Augment(_Frozen):
    """How views are drawn. The defaults change nothing."""

    preset: Preset = "photos"
    crop_area: tuple[Area, Area] = (1, 1)
    crop_ratio: tuple[Positive, Positive] = (3 / 4, 4 / 3)
    true_aspect: bool = False
    flip: Chance = 0
    vertical_flip: Chance = 0
    rotate: Chance = 0
    jitter: Chance = 0
    brightness: Chance = 0
    contrast: Chance = 0
    saturation: Chance = 0
    hue: Annotated[float, Field(ge=0, le=0.5)] = 0
    shuffle_jitter: bool = False
    grey: Chance = 0
    blur: ChancePerView = (0, 0)
    blur_sigma: tuple[Positive, Positive] = (0.1, 2.0)
    blur_kernel: Count = 9
    solarise: ChancePerView = (0, 0)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name in ("crop_area", "crop_ratio", "blur_sigma"):
            low, high = getattr(self, name)
            if low > high:
                raise ValueError(f"augment.{name} runs from {low} down to {high}. Put the smaller first.")
        if self.blur_kernel % 2 == 0:
            raise ValueError(f"augment.blur_kernel is {self.blur_kernel}. Give an odd number.")
        return self


class Settings(_Frozen):
    recipe: Recipe = "auto"

    # The method, under the paper's symbols.
    method: Method = "directcopy"
    alpha: Positive | None = None
    eps: NotNegative = 0.3
    mu: Annotated[float, Field(ge=0, lt=1)] = 0.5
    norm: Norm = "spectral"
    freq: Count = 1
    tau: Chance = 0.996
    tau_final: Chance | None = None
    loss: Literal["cosine", "iso", "euclidean", "unigrad"] = "cosine"
    balance: NotNegative = 20
    sum_views: bool = False
    set_first: bool = False
    own_target: bool = False

    # The networks.
    backbone: str = "resnet18"
    init: str = "random"
    zero_init_last: bool = True
    projector_hidden: Count = 512
    projector_dim: Annotated[int, Field(ge=2)] = 128
    projector_affine: bool = False
    output_norm: bool = False
    predictor_hidden: Count = 512

    # What they see.
    size: Side = 32
    view_size: Side = 32
    stored_size: Side = 32
    resize: Resize = "squash"
    views: Annotated[int, Field(ge=2)] = 2
    joint_views: bool = False
    mean: tuple[float, ...] | None = None
    std: tuple[Positive, ...] | None = None

    # Optimisation.
    optimizer: Literal["sgd", "lars", "adamw", "muon", "muon-all"] = "sgd"
    lr: Positive = 0.02
    lr_per_256: bool = False
    backbone_lr_scale: NotNegative = 1
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    weight_decay: NotNegative = 4e-4
    schedule: Literal["constant", "cosine", "linear"] = "constant"
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0
    frozen: Annotated[float, Field(ge=0, lt=1)] = 0
    frozen_statistics: bool = False
    batch_size: Annotated[int, Field(ge=2)] = 128
    accumulate: Count = 1

    # The budget: one of the three.
    epochs: Annotated[float, Field(gt=0, le=10**9)] | None = None
    steps: Annotated[int, Field(ge=0, le=10**15)] | None = None
    minutes: Annotated[float, Field(gt=0, le=10**9)] | None = None

    # The run.
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    device: str = "auto"
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    compile: bool | Literal["auto"] = "auto"
    cuda_graph: bool = False
    strict: bool = False
    checkpoint_every: Count | None = None
    log_every: Count = 50
    stop_on_collapse: bool = True
    tensorboard: bool = False
    report: bool = True

    augment: Augment = Augment()

    @property
    def direct(self) -> bool:
        """Whether the predictor is set from F."""
        return self.method in DIRECT_METHODS

    @property
    def averaged(self) -> bool:
        """Whether the target is a moving average, and not the online network itself."""
        return bool(self.tau or self.tau_final)

    @property
    def from_scratch(self) -> bool:
        return self.init == "random"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        budgets = [name for name in BUDGETS if getattr(self, name) is not None]
        own_alpha = {"directcopy": 1, "directpred": 0.5, "directset": self.alpha}.get(self.method)
        for wrong, message in (
            (len(budgets) > 1, f"Both {' and '.join(budgets[:2])} are set. Give one budget."),
            (
                self.method == "directset" and self.alpha is None,
                "The method directset needs its exponent. Add, for example, --alpha 2.",
            ),
            (
                self.alpha not in (None, own_alpha),
                f"The method {self.method} cannot have alpha = {self.alpha}. Use --method directset.",
            ),
            (
                self.loss != "cosine" and not self.direct,
                f'The loss {self.loss} needs F, which {self.method} does not use. Set loss = "cosine".',
            ),
            (
                self.freq > 1 and not self.direct,
                f"freq is for predictors set from F, and {self.method} is learned. Leave freq out.",
            ),
            (
                self.freq > 1 and self.loss != "cosine",
                f'freq > 1 trains the predictor, which the loss {self.loss} cannot. Set loss = "cosine".',
            ),
            (
                self.method == "simsiam" and self.averaged,
                "simsiam's target is the online network, so tau must be 0. Leave tau out, or use byol.",
            ),
        ):
            if wrong:
                raise ValueError(message)
        return self


def validate(values: dict[str, Any]) -> Settings:
    """Settings from plain values, or an `InputError` about the first that is wrong."""
    try:
        return Settings(**values)
    except ValidationError as failure:
        error = failure.errors()[0]
    path = [str(part) for part in error["loc"][: 2 if error["loc"][:1] == ("augment",) else 1]]
    name = ".".join(path)
    if error["type"] == "extra_forbidden":
        known = [*Settings.model_fields, *(f"augment.{key}" for key in Augment.model_fields)]
        hint = did_you_mean(f"augment.{name}" if name in Augment.model_fields else name, known)
        raise InputError(f"Unknown setting {name}.{hint} docs/settings.md lists them all.")
    if error["type"] == "value_error":
        raise InputError(str(error["ctx"]["error"]))
    need = error["msg"].replace("Input should", "it should")
    raise InputError(f"{name} cannot be {error['input']!r}: {need[0].lower()}{need[1:]}.")


def flat(settings: Settings) -> dict[str, Any]:
    """Every setting under its dotted name."""
    values = settings.model_dump()
    augment = values.pop("augment")
    return values | {f"augment.{key}": value for key, value in augment.items()}
