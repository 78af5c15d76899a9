"""An export: the model, a card, and its two encoders in the forms that their libraries load."""

import json
import shutil
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor

from uvlp import folders, runs
from uvlp.config import ModelSettings
from uvlp.model.saving import write_weights
from uvlp.model.vision import stock_encoder, timm_arguments

_CARD = """---
library_name: uvlp
tags: [vision-language, {method}]
---

# {title}

Trained with uvlp. This is step {step:,} of its {stage}.

| Part | Is |
|---|---|
| Visual input | {visual} |
| Fusion encoder | {fusion} |

```python
import uvlp

model = uvlp.from_pretrained("FOLDER-OR-HUB-NAME"{regions})
model.{call}
```

`AutoModel.from_pretrained(FOLDER, subfolder="fusion")` loads the fusion encoder in transformers.
{timm}
## Data and limits

uvlp does not record where the training data came from. Before you share this model, name the data,
its licence and your scores here. The model has the biases of its data and of the detector that
labelled them, and the licences of the encoders that it started from apply.
"""
_TIMM = (
    '`timm.create_model("local-dir:FOLDER/vision", pretrained=True)` loads the vision encoder.\n'
)


def _code(name: str) -> str:
    """A user's text, kept from being read as Markdown."""
    return "`" + " ".join(name.replace("`", "'").replace("|", "/").split()) + "`"


def _card(source: Path) -> str:
    settings, fitted, parts = runs.saved_config(source)
    method = "WFH" if settings.hallucinator_layers else "U-VisualBERT"
    method = method if settings.visual == "regions" else "E2E-UVLP"
    pictures = '["left.jpg", "right.jpg"]' if fitted.pictures > 1 else '"photo.jpg"'
    call = "predict" if fitted.task else "ground" if "patch_head" in parts else "embed"
    origin = _code(settings.fusion) if settings.fusion else "nothing"
    return _CARD.format(
        method=method.lower(),
        title=f"{method} for {fitted.task}" if fitted.task else method,
        step=runs.step_of(source),
        stage=f"fine-tuning for {fitted.task}" if fitted.task else "pre-training on unpaired data",
        visual=f"region features from {_code(fitted.extractor)}"
        if fitted.extractor
        else f"{_code(settings.vision)} at {settings.image_size} px"
        if "vision" in parts
        else "none",
        fusion=f"a BERT that started from {origin}",
        regions=', regions="regions.jsonl"' if fitted.extractor else "",
        call=f'{call}({pictures}, "a text")',
        timm=_TIMM if "vision" in parts else "",
    )


def _write_fusion(source: Path, weights: dict[str, Tensor], folder: Path) -> None:
    own = {name: weight for name, weight in weights.items() if name.startswith(("bert.", "cls."))}
    bias = "bert.embeddings.LayerNorm.bias"
    own[bias] = own[bias] + weights["modality"][0]  # which we add to every token after that norm
    write_weights(folder, json.loads((source / runs.CONFIG).read_bytes())["bert"], own)
    for name in (runs.TOKENIZER, runs.TOKENIZER_CONFIG):
        shutil.copyfile(source / name, folder / name)


def _write_vision(settings: ModelSettings, weights: dict[str, Tensor], folder: Path) -> None:
    stock, prefix = stock_encoder(settings, pretrained=False), "vision.timm."
    own = {name.removeprefix(prefix): w for name, w in weights.items() if name.startswith(prefix)}
    size = settings.image_size
    config = {
        "architecture": settings.vision.partition(".")[0],
        "num_classes": 0,
        "model_args": timm_arguments(settings),
        "pretrained_cfg": {
            **{key: stock.pretrained_cfg[key] for key in ("mean", "std")},
            "input_size": [3, size, size],
            "interpolation": "bicubic",
            "crop_pct": 1.0,
            "crop_mode": "squash",
        },
    }
    write_weights(folder, config, stock.state_dict() | own)


def export(model: str | Path, out: Path) -> int:
    """Returns the model's step. Its checkpoint already holds it whole."""
    source = runs.find_model(model)
    runs.check_model(source, whole=True)
    (settings, _, parts), step = runs.saved_config(source), runs.step_of(source)
    with folders.writing(out, "export") as folder:
        for name in runs.MODEL_FILES:
            shutil.copyfile(source / name, folder / name)
        (folder / folders.CARD).write_text(_card(source), encoding="utf-8")
        weights = load_file(source / runs.WEIGHTS)
        _write_fusion(source, weights, folder / "fusion")
        if "vision" in parts:
            _write_vision(settings, weights, folder / "vision")
        folders.seal(folder, "export", {"step": step})
    return step
