"""Every setting of a run. `make docs` copies the docstring under each one into docs/settings.md.

A stored `config.toml` must keep its meaning, so a new setting's default is the behaviour from before it
existed. What users get by default comes from the recipes.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from directcopy.core.config.choices import BUDGETS, DIRECT_METHODS, Method, Norm, Preset, Recipe, Resize
from directcopy.core.errors import InputError, did_you_mean
from directcopy.core.sizes import Size, area, as_size, shown, sides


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
    """The kind of images: photos, overhead, symbols or colour. The other keys overrule it."""
    crop_area: tuple[Area, Area] = (1, 1)
    """The smallest and the largest share of the image that a crop covers."""
    crop_ratio: tuple[Positive, Positive] = (3 / 4, 4 / 3)
    """The smallest and the largest ratio of a crop's width to its height."""
    true_aspect: bool = False
    """Measure that ratio in the original image, and not in its resized copy."""
    flip: Chance = 0
    """The chance of mirroring left and right."""
    vertical_flip: Chance = 0
    """The chance of mirroring top and bottom."""
    rotate: Chance = 0
    """The chance of a turn by any angle. Corners are filled by mirroring."""
    jitter: Chance = 0
    """The chance of changing brightness, contrast, saturation and hue."""
    brightness: Chance = 0
    """Brightness is multiplied by a factor within 1 ± this."""
    contrast: Chance = 0
    """The same for contrast."""
    saturation: Chance = 0
    """The same for saturation."""
    hue: Annotated[float, Field(ge=0, le=0.5)] = 0
    """The largest shift of hue, as a share of the colour circle, up to 0.5."""
    shuffle_jitter: bool = False
    """Make those four changes in a random order."""
    grey: Chance = 0
    """The chance of turning grey."""
    blur: ChancePerView = (0, 0)
    """The chance of blurring, or a pair of chances for odd and even views."""
    blur_sigma: tuple[Positive, Positive] = (0.1, 2.0)
    """The range of the blur's standard deviation, in pixels."""
    blur_kernel: Count = 9
    """The side of the blur's kernel, in pixels."""
    solarise: ChancePerView = (0, 0)
    """The chance of inverting bright values, or a pair as for `blur`."""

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
    """The set of defaults: `auto`, or the paper's for one data set."""

    # The method, under the paper's symbols.
    method: Method = "directcopy"
    """How the predictor is obtained."""
    alpha: Positive | None = None
    """The exponent α of F, for the method directset."""
    eps: NotNegative = 0.3
    """ε, which is added to the predictor's diagonal."""
    mu: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """μ, the share of the old F that an update keeps."""
    norm: Norm = "spectral"
    """The norm that F^α is divided by."""
    freq: Count = 1
    """Set the predictor every this many steps, and train it by gradient in between."""
    tau: Chance = 0.996
    """τ, the share of its old weights that the target network keeps at each step."""
    tau_final: Chance | None = None
    """The value to which τ moves by the end, along a cosine."""
    loss: Literal["cosine", "iso", "euclidean", "unigrad"] = "cosine"
    """The form of the loss. The paper's is cosine."""
    balance: NotNegative = 20
    """The factor of F in the unigrad loss."""
    sum_views: bool = False
    """Sum the loss over the views, as the paper does, instead of averaging it."""
    set_first: bool = False
    """Update F before the loss is computed, instead of after the optimiser's step."""
    own_target: bool = False
    """Start the target network from random weights of its own, instead of a copy."""
    random_predictor: bool = False
    """Start a predictor that is set from F as a random linear layer, instead of the identity."""

    # The networks.
    backbone: str = "resnet18"
    """The network that becomes the encoder."""
    init: str = "random"
    """The starting weights: random, pretrained, a model's name, a run folder or a file."""
    zero_init_last: bool = True
    """Start each residual block's last batch norm at 0, as timm does. torchvision starts it at 1."""
    projector_hidden: Count = 512
    """The width of the projector's first layer."""
    projector_dim: Annotated[int, Field(ge=2)] = 128
    """The width of the projector's output."""
    projector_affine: bool = False
    """Give the projector's batch norm weights."""
    output_norm: bool = False
    """Add a batch norm after the projector."""
    predictor_hidden: Count = 512
    """The hidden width of the learned predictor of byol and simsiam."""

    # The images that they see.
    size: Side = 32
    """The size of the images that the encoder takes: a side, `"512x64"` or `[512, 64]`."""
    view_size: Side = 32
    """The size of a view."""
    stored_size: Side = 32
    """The size of the cached copy from which views are cut."""
    resize: Resize = "squash"
    """How an image of other proportions is brought to `size`."""
    views: Annotated[int, Field(ge=2)] = 2
    """How many views of each image a step takes."""
    joint_views: bool = False
    """Pass all views through the network as one batch."""
    mean: tuple[float, ...] | None = None
    """Each channel's mean, for values in 0..1. By default that of the weights, the recipe or the data."""
    std: tuple[Positive, ...] | None = None
    """Each channel's standard deviation, likewise."""

    # Optimisation.
    optimizer: Literal["sgd", "lars", "adamw", "muon", "muon-all"] = "sgd"
    """muon and muon-all leave the projector, biases and norms to AdamW, at a tenth of the rate.
    muon also leaves it the first layer of an RGB or grey network."""
    lr: Positive = 0.02
    """The peak learning rate."""
    lr_per_256: bool = False
    """Multiply the learning rate by the batch size over 256."""
    backbone_lr_scale: NotNegative = 1
    """The backbone's share of the learning rate."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """The momentum of every optimiser but adamw."""
    weight_decay: NotNegative = 4e-4
    """η. sgd decays every parameter, as in the paper. The others spare biases and norms."""
    schedule: Literal["constant", "cosine", "linear"] = "constant"
    """How the learning rate falls after the warm-up."""
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0
    """The share of the budget during which the learning rate rises."""
    frozen: Annotated[float, Field(ge=0, lt=1)] = 0
    """The share of the budget during which the backbone is held still."""
    frozen_statistics: bool = False
    """Keep the backbone's batch-norm statistics as they were given."""
    batch_size: Annotated[int, Field(ge=2)] = 128
    """The number of images in a step, over all processes together."""
    accumulate: Count = 1
    """Split each batch into this many passes, to save memory."""

    # The budget: one of the three.
    epochs: Annotated[float, Field(gt=0, le=10**9)] | None = None
    """The budget, in passes over the images."""
    steps: Annotated[int, Field(ge=0, le=10**15)] | None = None
    """The budget, in steps of the optimiser."""
    minutes: Annotated[float, Field(gt=0, le=10**9)] | None = None
    """The budget, in minutes of training."""

    # The run.
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """The seed of the starting weights, the order of the images and the views."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:N or mps."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """auto means bfloat16 where the hardware has it, float16 on older CUDA cards, and otherwise float32."""
    compile: bool | Literal["auto"] = "auto"
    """Whether to use `torch.compile`. auto does for long runs on one CUDA device."""
    cuda_graph: bool = False
    """Record the whole step as one CUDA graph. This has never been run on a GPU."""
    strict: bool = False
    """Stop at an unreadable file instead of skipping it."""
    checkpoint_every: Count | None = None
    """The number of steps between checkpoints. By default they are three minutes apart."""
    log_every: Count = 50
    """The number of steps between lines of `metrics.jsonl`."""
    stop_on_collapse: bool = True
    """Stop a run that has collapsed."""
    tensorboard: bool = False
    """Also log to TensorBoard, which needs `pip install ".[tensorboard]"`."""
    report: bool = True
    """Write `report.html` after training."""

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
    """Build settings from plain values, or raise an `InputError` about the first that is wrong."""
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
    """Return every setting under its dotted name."""
    values = settings.model_dump()
    augment = values.pop("augment")
    return values | {f"augment.{key}": value for key, value in augment.items()}
