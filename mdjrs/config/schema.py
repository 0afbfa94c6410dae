"""Every setting of a run. docs/config.md is generated from the descriptions here."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

WEIGHT_FILES = (".safetensors", ".pth", ".pt")
Weight = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(gt=0)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
    )


class Data(Section):
    pairs: str | None = None
    """A manifest, image list, Learn2Reg JSON file, or folder with `trainA` and `trainB`."""
    domains: tuple[str, str] | None = None
    """The moving and the fixed domain, for a manifest with a row a scan and a `domain` column."""
    builtin: Literal["phantom", "shapes"] = "phantom"
    """What is generated when `pairs` is not given."""
    builtin_cases: tuple[Count, Count, Count] = (64, 8, 16)
    """How many training, validation and test pairs are generated."""
    reverse: bool = False
    """Swap every pair's moving and fixed scans."""
    folds: Annotated[int, Field(ge=3)] | None = None
    """Replace the manifest's splits by this many cross-validation folds of patients."""
    fold: Annotated[int, Field(ge=0)] = 0
    """Which of those folds is the test split."""
    resolution_px: Annotated[int, Field(ge=32)] = 96
    """Pixels across the typical body, from which `spacing_mm` and `size_px` are derived."""
    spacing_mm: list[Positive] | None = None
    """The networks' voxel size, as (z,) y, x. Derived from the data if not given."""
    size_px: tuple[Annotated[int, Field(ge=32)], Annotated[int, Field(ge=32)]] | None = None
    """Rows and columns of a training slice. Derived from the data if not given."""
    intensity: Literal["range", "zscore"] = "range"
    """Scale tissue to about 0 to 1, or z-score it. Neither clips."""
    blank_background: bool = True
    """Hide tables and all else outside the body from the networks. Off with `align: none`."""
    align: Literal["none", "translation", "refinement"] = "refinement"
    """How far training pairs are aligned, without labels, before they are cut up."""
    label_ids: list[int] = []
    """The labels that `loss.dice` trains on. If not given, all that the training pairs have."""
    cache: str | None = None
    """A folder in which runs share their aligned pairs. By default each run aligns its own."""
    realign: bool = True
    """Align the training pairs again, with the generators' help, before the joint stage."""


class Augment(Section):
    rotation_deg: Weight = 10
    """Largest in-plane rotation."""
    zoom: Annotated[float, Field(ge=0, lt=1)] = 0.15
    """Largest change of scale, and of position as a share of half the slice."""
    gamma: Weight = 0.15
    """Largest log change of gamma, gain and shading."""
    warp_px: Weight = 2.0
    """Typical size of the random warps that make real pairs."""


class Generator(Section):
    width: Count = 16
    """Channels at full resolution; four times as many in the residual blocks."""
    blocks: Count = 3
    """Residual blocks."""
    halvings: Annotated[int, Field(ge=1, le=4)] = 2
    """CycleGAN has 2. A third makes each block four times as cheap, and loses fine detail."""
    norm: Literal["none", "instance"] = "none"
    """Instance norm is CycleGAN's, but gives each slice its own brightness."""
    skips: bool = True
    """Add encoder features to the decoder, which keeps edges in place."""
    waves: Annotated[int, Field(ge=0)] = 4
    """Cosines of the intensity, given as further inputs. With 0 the stem is CycleGAN's."""


class Discriminator(Section):
    width: Count = 16
    """Channels in the first layer of the image discriminators and of Dφ."""
    layers: Annotated[int, Field(ge=1, le=4)] = 3
    """Halvings in each PatchGAN; 3 gives the 70 by 70 one."""
    pool: Annotated[int, Field(ge=0)] = 50
    """Earlier synthetic images that the discriminators keep seeing."""


class Registrar(Section):
    dims: Literal[2, 3] | None = None
    """Train on slices or on volumes. Follows the data if not given."""
    backbone: Literal["voxelmorph", "unet"] = "voxelmorph"
    """`unet` is the pooling U-Net of the σp thesis."""
    width: Count = 16
    """Channels in the first layer."""
    multiscale: bool = True
    """Predict at half resolution first, with a network of half as many parameters."""
    diffeomorphic: bool = True
    """Predict a velocity and integrate it."""
    cascade: bool = True
    """Apply the losses at both scales."""
    squarings: Count = 7
    """Steps of scaling and squaring."""
    stride: Literal[1, 2] = 2
    """Each network predicts and integrates on a grid this much coarser than its input."""
    correlation: bool = True
    """Give each network the best local match between its two images as an input."""


class Loss(Section):
    ncc: Weight = 7
    """Registrar: negative global correlation."""
    local_ncc: Weight = 0
    """Registrar: negative local correlation in a window of 9."""
    ssd: Weight = 0
    """Registrar: mean squared difference."""
    mind: Weight = 0
    """Registrar: MIND distance."""
    mutual_information: Weight = 0
    """Registrar: negative mutual information."""
    smooth: Weight = 3
    """Registrar: mean squared forward difference of the field."""
    anchor: Weight = 0.1
    """Registrar: displacement on the slice's border."""
    diffusion: Weight = 0
    """Registrar: the thesis's squared central differences."""
    total_variation: Weight = 0
    """Registrar: total variation."""
    curvature: Weight = 0
    """Registrar: squared Laplacian."""
    cauchy_riemann: Weight = 0
    """Registrar: departure from a conformal map. 2D only."""
    sigma_1: Weight = 0
    """Registrar: the negative part of the Jacobian determinant."""
    sigma_p: Weight = 0.1
    """Registrar: σp of the Jacobian determinant."""
    auto_sigma_p: bool = False
    """Start from `sigma_p`, raise it while fields fold and lower it while they do not."""
    known_field: Weight = 5
    """Registrar: error against the field that made the pair, where that is known."""
    dice: Weight = 0
    """Registrar: one less the soft Dice, on training pairs that have labels. This is the only
    setting under which labels train anything, and a run that used it says so."""
    adversarial: Weight | None = None
    """Generators: least-squares GAN. If not given, it is 1."""
    cycle: Weight | None = None
    """Generators: L1 after a round trip. If not given, it is 10."""
    identity: Weight | None = None
    """Generators: L1 on an image already in the target domain. If not given, it is 0 when
    `paired` is on, and 5 when it is off."""
    paired: Weight = 10
    """Generators: L1 and local correlation against the aligned partner, weighed at each voxel by
    how far the alignment can be trusted there."""
    structure: Weight = 2.5
    """Generators: MIND distance between an image and its translation."""
    dadv: Weight = 0.05
    """Generators: λ, for fooling Dφ."""
    dc: Weight = 2
    """Generators: β, for deformation consistency."""


class Feedback(Section):
    real_pair: Literal["warp", "neighbour", "subjects"] = "warp"
    """A real pair is an image and its random warp, nearby slices, or two subjects."""
    synthetic: Literal["cycle", "partner"] = "cycle"
    """The synthetic twin of y is G(F(y)), or G(x) of its partner."""
    moves: Literal["real", "synthetic"] = "synthetic"
    """Which image the feedback fields move: the paper's Eq. 3 or its Eq. 4."""


class Gate(Section):
    mode: Literal["adaptive", "fixed", "off"] = "adaptive"
    """With `off`, every synthetic image trains the registrar."""
    threshold: Weight = 1000
    """The FID under which a fixed gate is open. Its scale depends on the last four keys."""
    tolerance: Weight = 0.25
    """The adaptive margin, as a share of the FID between the two domains."""
    every_steps: Count = 100
    """Joint steps between decisions."""
    images: Annotated[int, Field(ge=4)] = 24
    """Slices in each set that is compared."""
    image_px: Annotated[int, Field(ge=75)] = 149
    """The size at which InceptionV3 sees them."""
    blur_px: Weight = 1.5
    """Both sets are blurred first, or FID would rank by sharpness, which the registrar ignores."""
    weights: str = "timm/inception_v3.tv_in1k"
    """A Hugging Face repository, a file in torchvision's layout, or `pytorch-fid`."""


class Shares(Section):
    pretrain: Weight = 0.15
    """The registrar on real pairs."""
    warmup: Weight = 0.6
    """The CycleGAN alone."""
    joint: Positive = 0.25
    """Everything together."""


class Train(Section):
    minutes: Positive | None = None
    """Wall-clock budget that the stages share. With no budget: 30, or 4 on built-in data."""
    steps: Count | None = None
    """Budget in steps. With both, the one that runs out first counts."""
    shares: Shares = Shares()
    batch: Count = 4
    """Slices a step on each rank."""
    slab: Annotated[int, Field(ge=4)] = 16
    """Slices in the one volume a step that a 3D registrar trains on."""
    generator_rate: Positive = 6e-4
    """Adam's learning rate for generators and discriminators."""
    generator_momentum: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """Adam's β1 for the generators. It is 0.5 for discriminators and 0.9 for the registrar."""
    registrar_rate: Positive = 1e-3
    """Adam's learning rate for the registrar."""
    joint_rate: Positive = 0.2
    """A factor on both rates in the joint stage, which refines what the others learnt."""
    decay: bool = True
    """Lower the rates to zero over the second half of each stage."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """Of convolutions. `auto` takes the fastest that the hardware has. Fields stay float32."""
    graphs: bool = True
    """On a GPU, replay each phase's losses and gradients as one CUDA graph."""
    init: str | None = None
    """A run folder or model file whose weights the run starts from. `--init` sets it."""
    log_steps: Count = 20
    """Steps between rows of `metrics.jsonl`."""
    checkpoint_seconds: Weight = 60
    """Time between checkpoints."""
    validations: Count = 4
    """How often the last stage is validated."""


class Evaluation(Section):
    split: Literal["val", "test"] = "test"
    """The split that the final report scores; validation if there is no test split."""
    stop_after: Literal["network", "refinement"] = "refinement"
    """The last stage of registration that the final report scores."""
    labels: list[int] | None = None
    """Label ids to score. All that the fixed labels mark, if not given."""
    max_cases: Count = 200
    """Validation, and pairs made from an image list, use at most this many pairs."""


class Wandb(Section):
    mode: Literal["offline", "online", "disabled"] = "offline"
    """Only `online` sends anything, pictures of scans included, off the machine."""
    project: str = "mdjrs"
    """The W&B project."""
    entity: str | None = None
    """The W&B team or user."""
    group: str | None = None
    """Set to the matrix's name in an ablation."""
    variant: str | None = None
    """Set to the variant's name in an ablation, and logged as the job type."""


class Config(Section):
    format_version: Literal[2] = 2
    """The version of this schema."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Seeds the weights and every batch."""
    method: str = "mdjrs"
    """`mdjrs`; `registrar`, which trains R alone on the raw pairs; one of the compared methods
    `slir`, `umdir`, `nemar`, `adsn` and `cyclemorph`; or your own, as `package.module:Class`."""
    options: dict[str, Any] = {}
    """The method's own settings, each set as `options.NAME`."""
    size: Literal["auto", "small", "large"] = "auto"
    """The defaults of `data.resolution_px`, the GAN's widths, depth and rate, and `train.batch`.
    `auto` is `large` on a GPU of 10 GB or more with 10 minutes or more, and otherwise `small`."""
    data: Data = Data()
    augment: Augment = Augment()
    generator: Generator = Generator()
    discriminator: Discriminator = Discriminator()
    registrar: Registrar = Registrar()
    loss: Loss = Loss()
    feedback: Feedback = Feedback()
    gate: Gate = Gate()
    train: Train = Train()
    evaluation: Evaluation = Evaluation()
    wandb: Wandb = Wandb()

    def budget(self) -> tuple[float | None, int | None]:
        """Minutes and steps."""
        if self.train.minutes or self.train.steps:
            return self.train.minutes, self.train.steps
        return (30 if self.data.pairs else 4), None

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.data.fold >= (self.data.folds or 1):
            raise ValueError("data.fold must be less than data.folds")
        if self.data.domains and len({name.casefold() for name in self.data.domains}) < 2:
            raise ValueError("data.domains must name two different domains")
        if self.loss.auto_sigma_p and not self.loss.sigma_p:
            raise ValueError("loss.auto_sigma_p needs a loss.sigma_p above 0 to start from")
        return self
