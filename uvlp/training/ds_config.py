"""The DeepSpeed config of a run: a file's ZeRO, precision and offload, with the recipe's batch."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch

from uvlp.config import ModelSettings, TrainSettings
from uvlp.data.readers.lines import open_text
from uvlp.data.stream import Plan
from uvlp.errors import UserError
from uvlp.hardware import is_fast

SHIPPED = Path(str(files("uvlp_ds_configs")))
MONITORS = ("tensorboard", "wandb", "csv_monitor", "comet")
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


def find_file(given: Path | None, device: torch.device, model: ModelSettings) -> Path:
    if given is None:
        without_bf16 = "zero2_fp16" if device.type == "cuda" else "zero1_fp32"
        # A CPU's bf16 products take so long to start that `tiny` is a third faster without them.
        is_narrow = device.type == "cpu" and model.fusion is None and model.fusion_width < 128
        name = "zero1" if is_fast("bf16", device) and not is_narrow else without_bf16
        return SHIPPED / f"{name}.json"
    for path in (given, SHIPPED / f"{str(given).removesuffix('.json')}.json"):
        if path.is_file():
            return path
    names = ", ".join(sorted(path.stem for path in SHIPPED.glob("*.json")))
    raise UserError(f"no DeepSpeed config {given}; give a JSON file or one of {names}")


def precision(config: dict[str, Any]) -> str:
    return next((name for name in ("bf16", "fp16") if config.get(name, {}).get("enabled")), "fp32")


def stage(config: dict[str, Any]) -> int:
    return config.get("zero_optimization", {}).get("stage", 0)


def _without_auto(value: Any) -> Any:
    """Configs written for transformers' Trainer leave values to it with "auto"."""
    if not isinstance(value, dict):
        return value
    return {key: _without_auto(item) for key, item in value.items() if item != "auto"}


def _read(path: Path, device: torch.device) -> dict[str, Any]:
    try:
        with open_text(path) as file:
            config = json.load(file)
    except json.JSONDecodeError as error:
        raise UserError(f"{path} is not JSON: {error}; mend it there") from None
    sections = ("zero_optimization", "bf16", "bfloat16", "fp16", "data_types", "optimizer")
    if not isinstance(config, dict) or not all(
        isinstance(config.get(key, {}), dict) for key in sections
    ):
        raise UserError(
            f"{path} is not laid out as a DeepSpeed config; start from {SHIPPED}/zero1.json"
        )
    if "bfloat16" in config:  # DeepSpeed's other name for it
        config["bf16"] = config.pop("bfloat16")
    if config.get("bf16", {}).get("enabled") == "auto":
        config["bf16"]["enabled"] = (
            is_fast("bf16", device) and config.get("fp16", {}).get("enabled") is not True
        )
    return _without_auto(config)


def _refuse_disagreement(
    path: Path, given: dict[str, Any], owned: dict[str, tuple[Any, str]]
) -> None:
    for key, (value, origin) in owned.items():
        if given.get(key, value) != value:
            raise UserError(
                f"{path} sets {key} to {given[key]}, but the recipe makes it {value} ({origin}); "
                "remove it from the file, or change the recipe"
            )


def load(path: Path, train: TrainSettings, plan: Plan, device: torch.device) -> dict[str, Any]:
    config = _read(path, device)
    turns, ranks = len(plan.modalities), plan.batch // plan.share
    counted = "DeepSpeed counts text micro-batches as well as image ones"
    owned: dict[str, tuple[Any, str]] = {
        "train_micro_batch_size_per_gpu": (plan.micro_batch, "--train.micro-batch"),
        "gradient_accumulation_steps": (turns, f"from --train.batch; {counted}"),
        "train_batch_size": (plan.micro_batch * turns * ranks, f"from --train.batch; {counted}"),
        "gradient_clipping": (train.clip, "--train.clip"),
    }
    _refuse_disagreement(path, config, owned)
    optimizer = config.pop("optimizer", {})  # left in, it would have DeepSpeed compile its own
    given = {
        "optimizer": str(optimizer.get("type", "adamw")).lower(),
        **optimizer.get("params", {}),
    }
    adamw: dict[str, tuple[Any, str]] = {
        "optimizer": ("adamw", "the only one"),
        "lr": (train.lr, "--train.lr"),
        "betas": (list(train.betas), "--train.betas"),
        "eps": (train.eps, "--train.eps"),
        "weight_decay": (train.weight_decay, "--train.weight-decay"),
    }
    _refuse_disagreement(path, given, adamw)
    if "scheduler" in config:
        raise UserError(
            f"{path} has a scheduler, but the recipe owns that (--train.warmup); remove it"
        )
    if stage(config) not in (1, 2, 3):
        raise UserError(
            f"{path} must set zero_optimization.stage to 1, 2 or 3: without ZeRO, DeepSpeed "
            "updates bf16 weights wrongly and cannot resume on another number of ranks"
        )
    if stage(config) == 1:
        # With it on, weights that the update's last micro-batch did not use are never reduced.
        config["zero_optimization"]["overlap_comm"] = False
    if precision(config) != "fp32":  # DeepSpeed's own default is to add up gradients in 16 bits
        config.setdefault("data_types", {}).setdefault("grad_accum_dtype", "fp32")
        config.setdefault("communication_data_type", "fp32")
    if precision(config) == "bf16":
        config["bf16"]["check_grad_overflow"] = True  # or a NaN would reach the weights
    config["timers"] = {"throughput": {"enabled": False}}  # it waits for the GPU twice a turn
    config["zero_force_ds_cpu_optimizer"] = False  # torch's fused AdamW runs on the host as well
    return config | {key: value for key, (value, _) in owned.items()}
