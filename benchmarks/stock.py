"""The pre-training step from stock timm and transformers, set up as well as they allow.

It does the work of `uvlp profile` on made-up data, less the loading and DeepSpeed: a sample is an
image with 36 tags and one expression, and a sentence. Prints one line of JSON.
"""

import argparse
import json
import statistics
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import BertConfig, BertForMaskedLM

from benchmarks.shapes import SHAPES, Shapes
from uvlp.hardware import is_fast
from uvlp.profiling.memory import kept_for_backward, peak_bytes
from uvlp.profiling.phases import device_time
from uvlp.training.devices import tune_cpu

# Tokens a text, as mean and deviation: what uvlp's made-up data comes to.
LENGTHS = {
    "tags": (44, 2),
    "expression": (7, 2),
    "sentence": (15, 6),
    "tags and attributes": (80, 2),
}


class Texts:
    def __init__(self, kind: str, count: int, device: torch.device) -> None:
        lengths = torch.normal(*LENGTHS[kind], (count, 1)).round().clamp(min=4)
        present = torch.arange(int(lengths.max())) < lengths
        hidden = (torch.rand(present.shape) < 0.15) & present
        hidden[:, 1] = True
        self.present = present.to(device)
        self.ids = torch.randint(30_000, present.shape).to(device)
        self.hidden = tuple(index.to(device) for index in hidden.nonzero(as_tuple=True))


class Stock(nn.Module):
    def __init__(self, shapes: Shapes) -> None:
        super().__init__()
        self.swin = timm.create_model(shapes.vision, num_classes=0, drop_path_rate=0.1)
        self.lm = BertForMaskedLM(BertConfig(**shapes.bert))
        width = self.lm.config.hidden_size
        self.to_width, self.from_box = nn.Linear(self.swin.num_features, width), nn.Linear(4, width)
        self.kinds, self.to_logit = nn.Parameter(torch.zeros(2, width)), nn.Linear(width, 1)

    def encode(self, tokens: Tensor, present: Tensor, patches: Tensor | None = None) -> Tensor:
        tokens = tokens + self.kinds[0]
        if patches is not None:
            tokens = torch.cat([tokens, patches], 1)
            present = F.pad(present, (0, patches.shape[1]), value=True)
        return self.lm.bert.encoder(tokens, attention_mask=present[:, None, None])[0]

    def word_loss(self, outputs: Tensor, texts: Texts) -> Tensor:
        return F.cross_entropy(self.lm.cls(outputs[texts.hidden]).float(), texts.ids[texts.hidden])

    def text_loss(self, sentences: Texts) -> Tensor:
        tokens = self.lm.bert.embeddings(sentences.ids)
        return self.word_loss(self.encode(tokens, sentences.present), sentences)

    def image_loss(self, images: Tensor, tags: Texts, expressions: Texts) -> Tensor:
        embed = self.lm.bert.embeddings
        patches = self.to_width(self.swin.forward_features(images).flatten(1, 2)) + self.kinds[1]
        located = embed.word_embeddings(tags.ids) + self.from_box(
            images.new_ones(*tags.ids.shape, 4)
        )
        outputs = self.encode(embed.dropout(embed.LayerNorm(located)), tags.present, patches)
        matched = self.encode(embed(expressions.ids), expressions.present, patches)
        logits = self.to_logit(matched[:, -patches.shape[1] :])[..., 0].float()
        inside, chances = torch.full_like(logits, 0.2).bernoulli(), logits.sigmoid()
        dice = 1 - 2 * (chances * inside).sum(1) / (chances + inside).sum(1)
        return (
            self.word_loss(outputs, tags)
            + dice.mean()
            + F.binary_cross_entropy_with_logits(logits, inside)
        )


def _masters(model: Stock, dtype: torch.dtype) -> list[Tensor]:
    """In bf16, fp32 copies that each gradient is added to as soon as it exists."""
    if dtype == torch.float32:
        return list(model.parameters())
    masters = {weight: weight.detach().clone() for weight in model.parameters()}
    model.to(dtype)

    def hand_over(weight: Any) -> None:
        master = masters[weight]
        master.grad = weight.grad.float() if master.grad is None else master.grad.add_(weight.grad)
        weight.grad = None

    for weight in masters:
        weight.register_post_accumulate_grad_hook(hand_over)
    return list(masters.values())


def measure(options: argparse.Namespace) -> dict[str, Any]:
    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    dtype = torch.bfloat16 if is_fast("bf16", device) else torch.float32
    if device.type == "cpu":
        tune_cpu()  # the same allocator and attention settings as ours
    timm.layers.set_fused_attn(options.fused_windows, experimental=options.fused_windows)
    shapes, count = SHAPES[options.shapes], options.micro_batch
    model = Stock(shapes).to(device).train()
    masters = _masters(model, dtype)
    optimizer = torch.optim.AdamW(masters, 3e-5, fused=True)
    if options.compile:
        torch._dynamo.config.recompile_limit = 64
        swin_blocks = [block for stage in model.swin.layers for block in stage.blocks]
        for block in [*swin_blocks, *model.lm.bert.encoder.layer]:
            block.compile(dynamic=False)
    images = torch.randn(count, 3, shapes.size, shapes.size, device=device, dtype=dtype)
    tags, expressions, sentences = (
        Texts(kind, count, device) for kind in ("tags", "expression", "sentence")
    )
    turns, seconds = options.batch // count, []
    for _ in range(2 + options.steps):
        start = device_time(device)
        for _ in range(turns):
            model.text_loss(sentences).div(turns).backward()
            model.image_loss(images, tags, expressions).div(turns).backward()
        nn.utils.clip_grad_norm_(masters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if dtype != torch.float32:
            torch._foreach_copy_([weight.data for weight in model.parameters()], masters)
        seconds.append(device_time(device) - start)
    peak = peak_bytes(device)
    with kept_for_backward() as kept:
        model.image_loss(images, tags, expressions)
    return {
        "samples_per_s": options.batch / statistics.median(seconds[2:]),
        "peak_gib": peak / 2**30,
        "activation_gib_per_image": sum(kept.values()) / count / 2**30,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", choices=list(SHAPES))
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--micro-batch", type=int, default=4)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--compile", action="store_true", help="torch.compile each block")
    parser.add_argument("--fused-windows", action="store_true", help="timm's SDPA attention")
    print(json.dumps(measure(parser.parse_args())))


if __name__ == "__main__":
    main()
