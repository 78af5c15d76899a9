"""A WFH step of uvlp beside one from torch.nn and transformers, at the size of the recipe `wfh`.

The plain step gives each sample the dictionary, as nn.MultiheadAttention asks. `plain_shared` is
the same, but with a micro-batch's tokens as one sequence, so that it is projected only once.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import BertConfig, BertForMaskedLM

from benchmarks.shapes import SHAPES
from benchmarks.step import run_side
from benchmarks.stock import Texts
from uvlp.data.made_up import COLOURS, REGION_WIDTH, TAGS, TAGS_AN_IMAGE
from uvlp.hardware import is_fast
from uvlp.profiling.phases import device_time
from uvlp.training.devices import prepare_device

WORDS, LAYERS, MASKED_REGIONS = 1024, 2, 5


class Plain(nn.Module):
    dictionary: Tensor

    def __init__(self, shared: bool) -> None:
        super().__init__()
        self.shared, self.lm = shared, BertForMaskedLM(config := BertConfig())
        width, heads = config.hidden_size, config.num_attention_heads
        self.register_buffer("dictionary", torch.rand(1, WORDS, REGION_WIDTH))
        self.own, self.cross = (
            nn.ModuleList(
                nn.MultiheadAttention(width, heads, kdim=keys, vdim=keys, batch_first=True)
                for _ in range(LAYERS)
            )
            for keys in (width, REGION_WIDTH)
        )
        self.norm, self.from_box = nn.LayerNorm(width), nn.Linear(4, width)
        self.to_feature, self.to_width = (
            nn.Linear(width, REGION_WIDTH),
            nn.Linear(REGION_WIDTH, width),
        )
        self.heads = nn.Linear(width, REGION_WIDTH + len(TAGS) + len(COLOURS))

    def hallucinate(self, x: Tensor, present: Tensor) -> Tensor:
        for own, cross in zip(self.own, self.cross, strict=True):
            x = self.norm(x + own(x, x, x, key_padding_mask=~present, need_weights=False)[0])
            asking = x.flatten(0, 1)[None] if self.shared else x
            words = self.dictionary.expand(len(asking), -1, -1)
            x = self.norm(x + cross(asking, words, words, need_weights=False)[0].view_as(x))
        return self.to_feature(x)

    def fuse(
        self, texts: Texts, tokens: Tensor, features: Tensor, seen: Tensor
    ) -> tuple[Tensor, Tensor]:
        regions = self.norm(self.to_width(features)) + self.norm(self.from_box(features[..., :4]))
        present = torch.cat([texts.present, seen], 1)[:, None, None]
        outputs = self.lm.bert.encoder(torch.cat([tokens, regions], 1), attention_mask=present)[0]
        logits = self.lm.cls(outputs[texts.hidden]).float()
        return F.cross_entropy(logits, texts.ids[texts.hidden]), outputs

    def text_loss(self, texts: Texts) -> Tensor:
        tokens = self.lm.bert.embeddings(texts.ids)
        return self.fuse(texts, tokens, self.hallucinate(tokens, texts.present), texts.present)[0]

    def image_loss(self, tags: Texts, features: Tensor) -> Tensor:
        tokens, seen = self.lm.bert.embeddings(tags.ids), tags.present.new_ones(features.shape[:2])
        loss, outputs = self.fuse(tags, tokens, features, seen)
        guesses = self.heads(outputs[:, -MASKED_REGIONS:]).float()
        loss = loss + F.smooth_l1_loss(guesses[..., :REGION_WIDTH], features[:, :MASKED_REGIONS])
        imagined = self.hallucinate(tokens, tags.present).float()
        mapping = (imagined - features[:, :1]).square().mean()
        return loss + mapping - guesses[..., REGION_WIDTH:].log_softmax(-1)[..., 0].mean()


def _plain(shared: bool, batch: int, count: int, steps: int, device: torch.device) -> float:
    model = Plain(shared).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), 6e-5, fused=True)
    tags, sentences = Texts("tags and attributes", count, device), Texts("sentence", count, device)
    features, seconds = torch.rand(count, TAGS_AN_IMAGE, REGION_WIDTH, device=device), []
    autocast = torch.autocast(device.type, torch.bfloat16, enabled=is_fast("bf16", device))
    for _ in range(1 + steps):
        start = device_time(device)
        for _ in range(batch // count):
            for loss in (
                lambda: model.text_loss(sentences),
                lambda: model.image_loss(tags, features),
            ):
                with autocast:
                    value = loss()
                value.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(device_time(device) - start)
    return batch / statistics.median(seconds[1:])


def main() -> None:
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=144 if on_gpu else 8)
    parser.add_argument("--micro-batch", type=int, default=144 if on_gpu else 8)
    parser.add_argument("--steps", type=int, default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        fixed = ["uvlp", "profile", "wfh", *SHAPES["base"].flags(Path(scratch) / "bert"), "--json"]
        fixed += [f"--train.batch={given.batch}", f"--steps={given.steps}", f"--out={scratch}/out"]
        ours = run_side("uvlp", fixed, [f"--train.micro-batch={given.micro_batch}"])
    prepare_device(device := torch.device("cuda" if on_gpu else "cpu"))
    rates = {"uvlp": ours["samples_per_s"]} | {
        side: _plain(shared, given.batch, given.micro_batch, given.steps, device)
        for side, shared in (("plain", False), ("plain_shared", True))
    }
    print(json.dumps(rates | {"ratio": rates["uvlp"] / rates["plain"], "mfu": ours["mfu"]}))


if __name__ == "__main__":
    main()
