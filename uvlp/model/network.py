"""E2E-UVLP (the paper's section 2.1): vision encoder, projection, and BERT as fusion encoder."""

from collections.abc import Collection
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from uvlp.config import ModelSettings
from uvlp.data.sequences import Sequences
from uvlp.data.tokens import Vocabulary
from uvlp.model.fusion import FusionLayer
from uvlp.model.memory import FeatureMemory
from uvlp.model.vision import VisionEncoder

Part = Literal["vision", "tags", "word_head", "patch_head"]  # those that a model may lack
_PARTS: dict[str, Part] = {
    "vision": "vision",
    "projection": "vision",
    "patch_location": "vision",
    "tag_location": "tags",
    "piece_order": "tags",
    "cls": "word_head",
    "patch_head": "patch_head",
}
MAX_TAG_PIECES = 8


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
    ) -> None:
        """`vision` is a timm model, or None without that part; `text` is a BertForMaskedLM."""
        super().__init__()
        self.settings, self.parts, self.vocabulary = settings, sorted(parts), vocabulary
        self.bert_config, width = text.config, text.config.hidden_size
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
            if settings.patch_locations:
                self.patch_location = nn.Linear(4, width, bias=False)
        if "tags" in parts:
            self.tag_location = nn.Linear(4, width)
            # On the scale of the word embeddings, which PyTorch's own start would drown.
            nn.init.normal_(self.tag_location.weight, std=text.config.initializer_range)
            nn.init.zeros_(self.tag_location.bias)
            if settings.piece_order:
                self.piece_order = nn.Embedding.from_pretrained(
                    torch.zeros(MAX_TAG_PIECES, width), freeze=False
                )
        if "word_head" in parts:
            self.cls = text.cls
        if "patch_head" in parts:
            self.patch_head = nn.Linear(width, 1)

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
            features = F.dropout(features, self.settings.dropout, self.training)
        patches = self.projection(features)
        if self.settings.patch_locations:
            patches = patches + self.patch_location((2 * self.patch_boxes - 1).to(patches.dtype))
        return patches

    def _embed(self, text: Sequences[Tensor], with_tags: bool) -> Tensor:
        embeddings = self.bert.embeddings
        words = embeddings.word_embeddings(text.ids)  # [tokens, D]
        places = embeddings.position_embeddings(text.positions)
        if with_tags:
            locations = self.tag_location((2 * text.boxes - 1).to(words.dtype))
            if self.settings.piece_order:
                locations = locations + self.piece_order(
                    text.positions.clamp(max=MAX_TAG_PIECES - 1)
                )
            places = torch.where(text.is_tag, locations, places)
        first_segment = embeddings.token_type_embeddings(text.ids.new_zeros(1))
        tokens = embeddings.LayerNorm(words + first_segment + places)
        return F.dropout(tokens, self.settings.dropout, self.training)

    def forward(self, text: Sequences[Tensor], patches: Tensor | None = None) -> Tensor:
        """The outputs [read rows, D] that `text.read` asks for. `patches` is from `see`."""
        rows = self._embed(text, "tags" in self.parts and patches is not None) + self.modality[0]
        if patches is not None:
            rows = torch.cat([rows, (patches + self.modality[1])[text.images].flatten(0, 1)])
        *layers, last = self.bert.encoder.layer
        for layer in layers:
            rows = self._run(layer, rows, text.rows, None)
        return self._run(last, rows, text.rows, (text.read, text.read_rows))

    def patch_logits(self, outputs: Tensor) -> Tensor:
        """[sequences * patches, D] to REM's logits [sequences, patches]."""
        return self.patch_head(outputs).view(-1, len(self.patch_boxes))
