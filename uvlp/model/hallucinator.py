"""WFH's hallucinator, as we reconstruct it: tokens in, one region feature a token out."""

from typing import Any

import torch
from torch import Tensor, nn

from uvlp.config import ModelSettings
from uvlp.data.sequences import Padding
from uvlp.model.fusion import packed, padded
from uvlp.model.layers import attention, dropout
from uvlp.runs import Fitted


class _Layer(nn.Module):
    """Self-attention over a text's tokens, then attention from them to the dictionary."""

    def __init__(self, width: int, region_width: int, heads: int, rate: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, rate
        self.qkv, self.mix = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width)
        self.query, self.read = nn.Linear(width, width), nn.Linear(width, width)
        self.keys_and_values = nn.Linear(region_width, 2 * width, bias=False)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def forward(self, x: Tensor, padding: Padding[Tensor], words: Tensor) -> Tensor:
        """[tokens, D] to [tokens, D]; `words` is [C, region width]."""
        q, k, v = padded(self.qkv(x), padding, 3 * self.heads).chunk(3, 1)
        attended = attention(q, k, v, padding.filled)
        mixed = self.mix(packed(attended, padding))
        x = self.norms[0](x + dropout(mixed, self.dropout, self.training))
        # All the micro-batch's tokens ask as one sequence, so the words are projected only once.
        queries, keys, values = (
            rows.unflatten(1, (self.heads, -1)).transpose(0, 1)[None]  # [1, heads, rows, D / heads]
            for rows in (self.query(x), *self.keys_and_values(words).chunk(2, 1))
        )
        found = attention(queries, keys, values, None)[0].transpose(0, 1).flatten(1)
        return self.norms[1](x + dropout(self.read(found), self.dropout, self.training))


class Hallucinator(nn.Module):
    def __init__(self, settings: ModelSettings, fitted: Fitted, bert: Any) -> None:
        super().__init__()
        # A frozen weight, and not a buffer, so that it is saved and sent to every rank as one.
        self.dictionary = nn.Parameter(
            torch.zeros(fitted.dictionary_words, fitted.region_width), requires_grad=False
        )
        self.layers = nn.ModuleList(
            _Layer(
                bert.hidden_size, fitted.region_width, bert.num_attention_heads, settings.dropout
            )
            for _ in range(settings.hallucinator_layers)
        )
        self.to_feature = nn.Linear(bert.hidden_size, fitted.region_width)

    def forward(self, tokens: Tensor, padding: Padding[Tensor]) -> Tensor:
        # It works on the dictionary's own scale, as extractors differ a hundredfold in theirs.
        centre = self.dictionary.mean(0)
        words = self.dictionary - centre
        scale = words.float().square().mean().sqrt().clamp(min=1e-6).to(words.dtype)
        words = words / scale
        for layer in self.layers:
            tokens = layer(tokens, padding, words)
        return centre + scale * self.to_feature(tokens)
