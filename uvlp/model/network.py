"""The model: a visual input, BERT as fusion encoder, and heads (the paper's section 2.1)."""

from collections.abc import Collection
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from uvlp.config import ModelSettings
from uvlp.data.sequences import Sequences, Sight
from uvlp.data.tokens import Vocabulary
from uvlp.model.fusion import FusionLayer
from uvlp.model.hallucinator import Hallucinator
from uvlp.model.heads import Sides, TaskHead, head
from uvlp.model.layers import adopt_linears, dropout
from uvlp.model.memory import FeatureMemory
from uvlp.model.vision import VisionEncoder
from uvlp.runs import Fitted

Part = Literal[  # those that a model may lack
    "vision",
    "regions",
    "tags",
    "hallucinator",
    "word_head",
    "patch_head",
    "region_heads",
    "task_head",
]
_PARTS: dict[str, Part] = {
    "vision": "vision",
    "projection": "vision",
    "patch_location": "vision",
    "region_feature": "regions",
    "region_location": "regions",
    "tag_location": "tags",
    "tag_norm": "tags",
    "piece_order": "tags",
    "hallucinator": "hallucinator",
    "cls": "word_head",
    "patch_head": "patch_head",
    "region_heads": "region_heads",
    "task_head": "task_head",
    "sides": "task_head",
}
MAX_TAG_PIECES = 8


def visual_part(settings: ModelSettings) -> Part:
    return "vision" if settings.visual == "patches" else "regions"


def part_of(weight: str) -> Part | None:
    """The part that a weight of this name comes and goes with."""
    return _PARTS.get(weight.partition(".")[0])


def patch_boxes(grid: tuple[int, int]) -> Tensor:
    """[h * w, 4]: each patch's own box, row by row."""
    height, width = grid
    ys, xs = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    return torch.stack([xs / width, ys / height, (xs + 1) / width, (ys + 1) / height], -1).view(
        -1, 4
    )


class Model(nn.Module):
    """Holds only the parts in use, as DeepSpeed would decay a weight that nothing trains."""

    patch_boxes: Tensor

    def __init__(
        self,
        settings: ModelSettings,
        parts: Collection[Part],
        vision: Any,
        text: Any,
        vocabulary: Vocabulary,
        fitted: Fitted,
    ) -> None:
        """`vision` is a timm model, or None without that part; `text` is a BertForMaskedLM."""
        super().__init__()
        self.settings, self.parts, self.vocabulary = settings, sorted(parts), vocabulary
        self.bert_config, width = text.config, text.config.hidden_size
        self.fitted, self.patches = fitted, 0
        self._compiled = False
        self.memory: FeatureMemory | None = None
        self.bert = text.bert
        self.bert.encoder.layer = nn.ModuleList(
            FusionLayer(layer, text.config.num_attention_heads, settings.dropout)
            for layer in self.bert.encoder.layer
        )
        # Zeros, so that an untrained model reads text exactly as its BERT does.
        self.modality = nn.Parameter(torch.zeros(2, width))  # text, patches
        if "vision" in parts:
            self.vision = VisionEncoder(vision, settings)
            self.projection = nn.Linear(self.vision.width, width)
            self.register_buffer("patch_boxes", patch_boxes(self.vision.grid), persistent=False)
            self.patches = len(self.patch_boxes)
            if settings.patch_locations:
                self.patch_location = nn.Linear(4, width, bias=False)
        if "regions" in parts:
            self.region_feature, self.region_location = (
                nn.Sequential(nn.Linear(inputs, width), nn.LayerNorm(width))
                for inputs in (fitted.region_width, 4)
            )
        if "tags" in parts:
            self.tag_location = nn.Linear(4, width)
            # On the scale of the word embeddings, which PyTorch's own start would drown.
            nn.init.normal_(self.tag_location.weight, std=text.config.initializer_range)
            nn.init.zeros_(self.tag_location.bias)
            if settings.visual == "regions":
                self.tag_norm = nn.LayerNorm(width)
            if settings.piece_order:
                self.piece_order = nn.Embedding.from_pretrained(
                    torch.zeros(MAX_TAG_PIECES, width), freeze=False
                )
        if "hallucinator" in parts:
            self.hallucinator = Hallucinator(settings, fitted, text.config)
        if "word_head" in parts:
            self.cls = text.cls
            adopt_linears(self.cls)  # so that the gradients of its tied weight add up in place
        if "patch_head" in parts:
            self.patch_head = nn.Linear(width, 1)
        if "region_heads" in parts:
            sizes = {
                "feature": fitted.region_width,
                "object": len(fitted.tags),
                "attribute": len(fitted.attributes),
            }
            self.region_heads = nn.ModuleDict(
                {name: head(width, width, size) for name, size in sizes.items() if size}
            )
        if "task_head" in parts:
            self.task_head = TaskHead(width, fitted)
        joins = "task_head" in parts and fitted.pictures > 1
        self.sides = Sides(fitted.pictures, width) if joins else nn.Identity()

    @property
    def blocks(self) -> list[nn.Module]:
        """The repeated units: what is compiled, recomputed and, under ZeRO-3, gathered as one."""
        return [*(self.vision.blocks if "vision" in self.parts else ()), *self.bert.encoder.layer]

    def compile_blocks(self, **options: Any) -> None:
        """Blocks of one shape share a graph, so this costs a few compilations, not one a block."""
        torch._dynamo.config.recompile_limit = 64  # stages x shifts x training or not
        self._compiled = True
        for block in self.blocks:
            block.compile(dynamic=False, **options)

    def _run(self, block: nn.Module, *inputs: Any) -> Tensor:
        if self._compiled and isinstance(block, FusionLayer):
            block.mark_lengths_dynamic(*inputs)
        if self.settings.recompute and block.training:
            return checkpoint(block, *inputs, use_reentrant=False)
        return block(*inputs)

    def remember_frozen_features(self) -> None:
        if "vision" in self.parts and self.vision.is_frozen:
            self.memory = FeatureMemory()

    def see(self, pixels: Tensor, flips: Tensor | None = None, ids: Tensor | None = None) -> Tensor:
        """uint8 [B, H, W, 3] to [B, patches, D]. `ids` say which images of the store these are."""
        if self.memory and flips is not None and ids is not None:
            keys = list(zip(ids.tolist(), flips.tolist(), strict=True))
            features = self.memory.recall(
                keys, lambda rows: self.vision(pixels[rows], flips[rows], self._run)
            )
        else:
            features = self.vision(pixels, flips, self._run)
        if self.vision.is_frozen:  # it has no drop-path then, and the same features every epoch
            features = dropout(features, self.settings.dropout, self.training)
        patches = self.projection(features)
        if self.settings.patch_locations:
            patches = patches + self.patch_location((2 * self.patch_boxes - 1).to(patches.dtype))
        return patches

    def embed_regions(self, features: Tensor, boxes: Tensor) -> Tensor:
        dtype = self.modality.dtype
        placed = self.region_location((2 * boxes - 1).to(dtype))
        regions = self.region_feature(features.to(dtype)) + placed
        return dropout(regions, self.settings.dropout, self.training)

    def look(self, payload: Tensor, sight: Sight[Tensor]) -> Tensor:
        """A micro-batch's pixels or region features to its visual rows, [images, rows, D]."""
        if self.patches:
            return self.sides(self.see(payload, sight.flips, sight.ids))
        features = payload[:, : sight.boxes.shape[1]] * sight.shown
        return self.sides(self.embed_regions(features, sight.boxes))

    def _embed(self, text: Sequences[Tensor], with_tags: bool) -> Tensor:
        embeddings, settings = self.bert.embeddings, self.settings
        words = embeddings.word_embeddings(text.ids)  # [tokens, D]
        places = embeddings.position_embeddings(text.positions)
        first_segment = embeddings.token_type_embeddings(text.ids.new_zeros(1))
        apart = None
        if with_tags:
            locations = self.tag_location((2 * text.boxes - 1).to(words.dtype))
            if settings.visual == "regions":  # U-VisualBERT norms a tag's box by itself
                apart, locations = self.tag_norm(locations) * text.is_tag, torch.zeros_like(places)
            if settings.piece_order:
                order = text.positions.clamp(max=MAX_TAG_PIECES - 1)
                locations = locations + self.piece_order(order)
            if settings.attributes == "add":
                words = words + embeddings.word_embeddings(text.added) * (text.added > 0)[:, None]
            places = torch.where(text.is_tag, locations, places)
        tokens = embeddings.LayerNorm(words + first_segment + places)
        tokens = tokens if apart is None else tokens + apart
        return dropout(tokens, settings.dropout, self.training)

    def hallucinate(self, text: Sequences[Tensor]) -> Tensor:
        """[tokens, region width]: a region feature for each token, from the words alone."""
        return self.hallucinator(self._embed(text, with_tags=False), text.rows)

    def imagine(self, text: Sequences[Tensor]) -> Tensor:
        """Visual rows [tokens, D] for a text that has no image."""
        return self.embed_regions(self.hallucinate(text), text.boxes)

    def forward(self, text: Sequences[Tensor], visual: Tensor | None = None) -> Tensor:
        """The outputs [read rows, D] that `text.read` asks for. `visual` is [..., D]."""
        rows = self._embed(text, "tags" in self.parts and visual is not None) + self.modality[0]
        if visual is not None:
            every = (visual + self.modality[1]).flatten(0, -2)
            rows = torch.cat([rows, every.index_select(0, text.visual)])
        *layers, last = self.bert.encoder.layer
        for layer in layers:
            rows = self._run(layer, rows, text.rows, None)
        return self._run(last, rows, text.rows, (text.read, text.read_rows))

    def patch_logits(self, outputs: Tensor) -> Tensor:
        """[sequences * patches, D] to REM's logits [sequences, patches]."""
        return self.patch_head(outputs).view(-1, self.patches)
