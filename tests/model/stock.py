"""Our encoders beside timm's and transformers' own forward, on the same weights."""

import copy

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from uvlp.data.sequences import Text, pack
from uvlp.model.network import Model
from uvlp.runs import Fitted

EVERY_PART = {"vision", "tags", "word_head", "patch_head"}


def ours_over_copies(settings, vision, text, vocabulary):
    return Model(
        settings, EVERY_PART, copy.deepcopy(vision), copy.deepcopy(text), vocabulary, Fitted()
    )


def packed(texts, images, patches):
    visual = [range(image * patches, (image + 1) * patches) for image in images]
    return tree_map_only(np.ndarray, torch.from_numpy, pack(texts, visual))


def vision_outputs(model, stock, pixels):
    mean, std = (torch.tensor(stock.pretrained_cfg[key]) for key in ("mean", "std"))
    theirs = stock.forward_features(((pixels / 255 - mean) / std).permute(0, 3, 1, 2))
    theirs = theirs.flatten(1, 2) if theirs.ndim == 4 else theirs[:, stock.num_prefix_tokens :]
    return model.vision(pixels, None, model._run), theirs


def word_logits(model, stock, sentences):
    ids = [model.vocabulary.sentence(sentence) for sentence in sentences]
    padded = torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in ids], batch_first=True)
    theirs = stock(input_ids=padded, attention_mask=padded != 0).logits[padded != 0]
    texts = [Text(row, range(len(row))) for row in ids]
    return model.cls(model(packed(texts, [0] * len(ids), 0))), theirs
