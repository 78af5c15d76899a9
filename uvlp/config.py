"""Recipes: every setting of a run, typed. Each docstring here is its flag's help."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from uvlp.errors import UserError, explain

RECIPES = Path(__file__).with_name("recipes")
TaskName = Literal["vqa", "nlvr2", "snli-ve", "retrieval", "refcoco"]
Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class Shape(Section):
    """The settings that decide which weights a model has."""

    visual: Literal["patches", "regions"] = "patches"
    """What stands for an image: a vision encoder's patches, or a store's region features."""
    vision: str = "swin_base_patch4_window12_384.ms_in22k_ft_in1k"
    """A timm Swin or ViT. It starts from timm's weights, unless a width makes it a new one."""
    image_size: Count = 384
    """The side of the square that the vision encoder sees, in pixels."""
    vision_width: Count | None = None
    """For a new vision encoder: channels of its first stage."""
    vision_depths: tuple[Count, ...] | None = None
    """For a new vision encoder: blocks in each stage (a ViT has one stage)."""
    vision_window: Count | None = None
    """For a new Swin: the side of an attention window."""
    fusion: str | None = "google-bert/bert-base-uncased"
    """A BERT's hub name or folder. None makes a new one, with a vocabulary from your data."""
    fusion_width: Count = 128
    """For a new BERT: its width, a multiple of 32."""
    fusion_layers: Count = 2
    """For a new BERT: its layers."""
    vocabulary: Count = 2048
    """For a new BERT: how many whole words its vocabulary may hold."""
    patch_locations: bool = True
    """Add each patch's location embedding, as for tags. Swin has no absolute positions."""
    piece_order: bool = True
    """Tell a tag's word pieces apart. They share one box, so their masks look alike otherwise."""
    attributes: Literal["off", "add", "append"] = "off"
    """With regions: add an attribute's embedding to its tag's, or append it as a tag of its own."""
    hallucinator_layers: Annotated[int, Field(ge=0)] = 0
    """With regions: WFH's J. 0 is no hallucinator."""


class ModelSettings(Shape):
    """The vision encoder and the fusion encoder."""

    dropout: Share = 0.1
    """Dropout in the fusion encoder; drop-path in the vision one, or if frozen dropout after it."""
    frozen_blocks: Annotated[int, Field(ge=0)] = 0
    """Leave this many of the vision encoder's first blocks as they are."""
    recompute: bool = False
    """Activation checkpointing: far less memory for a second forward pass."""
    compile: Literal["auto", "on", "off"] = "auto"
    """torch.compile for each block. auto: on CUDA, except under ZeRO-3."""
    dictionary: Path | None = None
    """For the hallucinator: a file from `uvlp dictionary`. None learns one from the store."""
    dictionary_words: Count = 1024
    """WFH's C, for a dictionary that the run learns itself."""
    finetuning: Literal["paper", "small", "tiny"] = "paper"
    """Which schedules `uvlp finetune` starts from for this model."""

    @field_validator("compile", "attributes", mode="before")
    @classmethod
    def _as_typed(cls, value: Any) -> Any:
        """YAML reads a bare on or off as a boolean."""
        return ("on" if value else "off") if isinstance(value, bool) else value


class ObjectiveSettings(Section):
    """What is learnt."""

    mlm: bool = True
    """Masked language modelling on the text (Eq. 5)."""
    mtp: bool = True
    """Masked tag prediction (Eq. 1)."""
    rem: bool = True
    """Referring expression matching (Eq. 2)."""
    regions: bool = False
    """With regions: mask some, and predict their features, objects and attributes."""
    mapping: bool = False
    """With a hallucinator: pull each tag's hallucination to its region's feature."""
    rem_weight: Positive = 1.0
    """REM's weight in the total loss. A small model's words drown it out at 1."""
    mask_rate: Annotated[float, Field(gt=0, le=1)] = 0.15
    """The share of words, of tags and of regions that is predicted."""
    bce_weight: Weight = 1.0
    """The weight of Eq. 4 beside the dice loss."""
    bce_over_patches: Literal["mean", "sum"] = "mean"
    """The paper sums Eq. 4 over patches, which swamps the dice loss."""

    @model_validator(mode="after")
    def _something_to_learn(self) -> Self:
        if not any(value is True for _, value in self):
            raise ValueError("every objective is off; leave one on")
        return self


class Wording(Section):
    """What expressions may say, beyond the paper's size, attribute and position."""

    ordinals: bool = True
    """As in "second cup from the left", up to the fourth."""
    relations: bool = True
    """As in "cup left of the laptop", where there is one laptop."""
    colours: bool = True
    """Colours read from the pixels, for objects with no attributes."""
    varied: bool = True
    """Other words for the same cues, as in "leftmost cup" for "cup on the left"."""


class DataSettings(Section):
    """How samples are drawn from the store and the corpus."""

    fit: Literal["any", "whole", "crop"] = "any"
    """Refuse a store that was not prepared with this --fit."""
    flip: bool = True
    """Mirror half of the images; their expressions are written afterwards."""
    expressions: Count = 1
    """Expressions for each image, each about another object. They share one image encoding."""
    tags: Count = 36
    """The most tags for one image; one with more gives a random choice of them each time."""
    doubtful_tags: bool = False
    """Use detections under the confidence floor, and repeated ones, as tags too."""
    sentence_tokens: Annotated[int, Field(ge=4)] = 40
    """A longer sentence gives a random run of this many tokens each time it is drawn."""
    held_out: Annotated[int, Field(ge=0)] = 1024
    """Images, and sentences, kept for validation; never more than a twentieth of them."""
    workers: Annotated[int, Field(ge=0)] | None = None
    """Processes, and decoding threads, that prepare a rank's batches. None is 1, or 0 on a CPU."""


class TrainSettings(Section):
    """Batch, optimizer and schedule."""

    steps: Count | None = 100_000
    """Updates in the whole schedule."""
    epochs: Positive | None = None
    """The schedule's length in passes over the images, in place of steps."""
    stop_at: Count | None = None
    """Finish at this step, with the schedule unchanged."""
    batch: Count = 512
    """Images in an update over all ranks, with as many sentences."""
    micro_batch: Count | None = None
    """The most images that a rank takes at once. None is 32 on a GPU and 4 on a CPU."""
    pattern: Annotated[str, Field(pattern="^(t+i|i+t)[ti]*$")] = "ti"
    """The turns that text (t) and image (i) micro-batches take, repeated through an update."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Decides new weights, order, masks, flips, expressions and dropout."""
    lr: Positive = 3e-5
    """AdamW's peak learning rate."""
    new_lr_scale: Positive = 5.0
    """Multiplies the rate of the parts that neither encoder brings."""
    vision_lr_scale: Positive = 1.0
    """Multiplies the rate of the vision encoder."""
    warmup: Share = 0.1
    """The share of steps over which the rate rises; it then falls linearly to 0."""
    betas: tuple[Share, Share] = (0.9, 0.98)
    """AdamW's betas."""
    eps: Positive = 1e-8
    """AdamW's epsilon."""
    weight_decay: Weight = 0.01
    """Applies to all but biases, norms and position biases."""
    clip: Weight = 1.0
    """The largest gradient norm; 0 for no clipping."""
    deterministic: bool = False
    """On a GPU, use only algorithms that repeat bit for bit. A CPU always does."""

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("give either steps or epochs")
        return self


class TaskSettings(Section):
    """Fine-tuning only."""

    answers: Count = 3129
    """VQA: how many of the commonest training answers the model chooses from."""
    negatives: Count = 31
    """Retrieval: wrong pairs beside each true one."""
    negative_images: Annotated[int, Field(ge=0)] = 15
    """Retrieval: how many of those have a wrong image; the others have a wrong caption."""
    adapt_epochs: Weight = 0
    """Epochs of mask-and-predict on the task's own pairs, before fine-tuning."""
    adapt_batch: Count = 256
    """The batch of that stage."""

    @model_validator(mode="after")
    def _images_among_negatives(self) -> Self:
        if self.negative_images > self.negatives:
            raise ValueError("negative_images must be at most negatives")
        return self


class CheckpointSettings(Section):
    """When the run is saved. It is also saved at its end, and when it is told to stop."""

    every: Count = 2000
    """Steps between checkpoints."""
    keep: Count = 3
    """How many of the newest checkpoints stay."""
    minutes: Positive | None = None
    """Save and stop this long after the command started."""


class LogSettings(Section):
    """How often the run reports."""

    every: Count = 20
    """Steps between lines of metrics."""
    validate_every: Count = 2000
    """Steps between validations. There is one at the end too."""


class RankSettings(Section):
    """How the processes of a run wait for each other."""

    timeout: Positive = 600
    """Seconds of silence from another rank after which the run ends."""


class Recipe(Section):
    model: ModelSettings = ModelSettings()
    objectives: ObjectiveSettings = ObjectiveSettings()
    data: DataSettings = DataSettings()
    wording: Wording = Wording()
    train: TrainSettings = TrainSettings()
    task: TaskSettings = TaskSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    log: LogSettings = LogSettings()
    ranks: RankSettings = RankSettings()

    def changed(self, changes: dict[str, Any], source: str = "settings") -> "Recipe":
        """This recipe with `{section: {setting: value}}` laid over it."""
        sections = self.model_dump()
        for name, values in changes.items():
            if name == "train" and isinstance(values, dict) and {"steps", "epochs"} & set(values):
                values = {"steps": None, "epochs": None} | values  # one replaces the other
            known = name in sections and isinstance(values or {}, dict)
            sections[name] = sections[name] | (values or {}) if known else values
        try:
            return Recipe.model_validate(sections)
        except ValidationError as error:
            raise UserError(f"{source}: {explain(error)}; --help lists the settings") from None

    def as_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False)


class _NoRepeats(yaml.SafeLoader):
    """PyYAML would let a second `train:` silently replace the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [str(key.value) for key, _ in node.value]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise yaml.MarkedYAMLError(
                problem=f"`{repeated[0]}` is given twice", problem_mark=node.start_mark
            )
        return super().construct_mapping(node, deep)


def built_in_recipes() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.yaml"))


def read_changes(path: Path) -> dict[str, Any]:
    try:
        changes = yaml.load(path.read_bytes(), _NoRepeats) or {}
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not YAML: {' '.join(str(error).split())}") from None
    if not isinstance(changes, dict):
        raise UserError(f"{path} must hold sections such as `train:`, each with its settings")
    return changes


def load_recipe(name: str) -> Recipe:
    """A built-in recipe, or a YAML file that changes the one named by its `extends` (or `base`)."""
    names = built_in_recipes()
    path = RECIPES / f"{name}.yaml" if name in names else Path(name)
    if not path.is_file():
        raise UserError(f"no recipe {name}; give a YAML file or one of {', '.join(names)}")
    changes = read_changes(path)
    if name == "base":
        return Recipe().changed(changes, str(path))
    parent = changes.pop("extends", "base")
    if parent not in names:
        raise UserError(f"{path}: `extends` must be one of {', '.join(names)}")
    return load_recipe(parent).changed(changes, str(path))


def finetuning_recipe(model: ModelSettings, task: str) -> Recipe:
    """The defaults for fine-tuning a model of these settings."""
    schedules = yaml.safe_load((RECIPES / "finetuning" / f"{model.finetuning}.yaml").read_bytes())
    return Recipe(model=model).changed(schedules["all"]).changed(schedules[task])


def differences(old: dict[str, Any], new: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    """`{"train.batch": (old value, new value)}` for each leaf that differs."""
    found: dict[str, tuple[Any, Any]] = {}
    for key in old | new:
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            found |= {f"{key}.{leaf}": pair for leaf, pair in differences(before, after).items()}
        elif before != after:
            found[key] = (before, after)
    return found


def in_words(found: dict[str, tuple[Any, Any]], form: str) -> str:
    """`form` takes each difference's name, old value and new value."""
    return "; ".join(form.format(key, *values) for key, values in found.items())
