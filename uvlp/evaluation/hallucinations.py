"""Where WFH's hallucinations lie among real features: a t-SNE picture, and a score."""

from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image
from sklearn.manifold import TSNE
from torch import Tensor

from uvlp.data.corpus import Corpus
from uvlp.data.records import WHOLE_PICTURE
from uvlp.data.sequences import Text, pack
from uvlp.data.store import Store
from uvlp.data.tags import Tags, usable
from uvlp.drawing import rendered
from uvlp.errors import UserError
from uvlp.model.network import Model
from uvlp.tasks.pairs import on_device, regions_of

MOST_IMAGES, MOST_SENTENCES, POINTS_A_KIND, LABELS_A_KIND = 300, 40, 300, 10


class Hallucinations:
    @torch.inference_mode()
    def __init__(self, model: Model, images: Path, text: Path) -> None:
        if "hallucinator" not in model.parts:
            raise UserError("the model has no hallucinator; give one pre-trained with wfh")
        self.model, self._device = model, model.modality.device
        store, corpus, rng = Store(images, "regions"), Corpus(text), Random(0)
        model.fitted.refuse_other_extractor(store.fitted().extractor, "the model")
        ids = np.array(rng.sample(range(len(store)), min(len(store), MOST_IMAGES)))
        (payload,) = store.loader(len(ids)).batches([ids])
        self.tags: list[str] = []
        regions, imagined = [], []
        for image, features in zip(ids, payload, strict=True):
            objects = regions_of(store[image], model)
            chosen = usable(objects, doubtful_too=True)
            tags = Tags.of(objects, chosen, model.vocabulary, "append")
            pieces = self._hallucinated(tags.alone(model.vocabulary))
            words = pieces.split([len(word) for word in tags.words])[: len(chosen)]
            imagined += [word.mean(0) for word in words]
            regions.append(features[chosen])
            self.tags += [objects[n].tag for n in chosen]
        if len(set(self.tags)) < 2:
            raise UserError(f"{images} has fewer than two kinds of tag; give a store with more")
        self.regions = torch.cat(regions).float().to(self._device)
        self.of_tags = torch.stack(imagined)
        samples = rng.sample(range(len(corpus)), min(len(corpus), MOST_SENTENCES))
        sentences = [model.vocabulary.sentence(corpus[sample]) for sample in samples]
        self.pieces = [piece for sentence in sentences for piece in sentence[1:-1]]
        self.of_text = torch.cat([self._hallucinated(Text(ids, [0])) for ids in sentences])

    def _hallucinated(self, text: Text) -> Tensor:
        return self.model.hallucinate(on_device(pack([text._replace(read=[0])]), self._device))[
            1:-1
        ]

    def scores(self) -> dict[str, float]:
        """How often the class whose regions' mean is nearest to a hallucination is its tag's."""
        classes, own = np.unique(self.tags, return_inverse=True)
        means = torch.stack([self.regions[own == n].mean(0) for n in range(len(classes))])
        unit = torch.nn.functional.normalize
        hits = (unit(self.of_tags) @ unit(means).T).argmax(1).cpu().numpy() == own
        return {
            "own_class": float(hits.mean()),
            "own_class_by_class": float(np.mean(np.bincount(own, hits) / np.bincount(own))),
            "chance": 1 / len(classes),
            "commonest_class": float(np.bincount(own).max() / len(own)),
            "tags": len(own),
            "classes": len(classes),
        }

    @torch.inference_mode()
    def picture(self) -> Image.Image:
        """As the fusion encoder gets them, with the whole picture as every region's box."""
        model, embeddings = self.model, self.model.bert.embeddings
        words = [model.vocabulary.tokenizer.id_to_token(piece) for piece in self.pieces]
        tokens = embeddings.word_embeddings(torch.tensor(self.pieces, device=self._device))
        whole = torch.tensor(WHOLE_PICTURE, device=self._device)
        kinds: dict[str, tuple[Tensor, list[Any]]] = {
            "text": (embeddings.LayerNorm(tokens), words),
            "regions": (model.embed_regions(self.regions, whole), self.tags),
            "hallucinated from text": (model.embed_regions(self.of_text, whole), words),
            "hallucinated from tags": (model.embed_regions(self.of_tags, whole), self.tags),
        }
        rows = [own[:POINTS_A_KIND].cpu().numpy() for own, _ in kinds.values()]
        every = np.concatenate(rows)
        places = TSNE(perplexity=min(30, len(every) // 3), random_state=0).fit_transform(every)
        figure = Figure(figsize=(8, 6.5), dpi=100, layout="constrained")
        axes = figure.subplots(subplot_kw={"xticks": [], "yticks": []})
        parts = np.split(places, np.cumsum([len(own) for own in rows])[:-1])
        for number, (kind, own) in enumerate(zip(kinds, parts, strict=True)):
            axes.scatter(own[:, 0], own[:, 1], s=9, alpha=0.6, label=kind, color=f"C{number}")
            named = dict(zip(kinds[kind][1], own.tolist(), strict=False))
            for label, (x, y) in list(named.items())[:LABELS_A_KIND]:
                axes.text(x, y, label, size=8, parse_math=False)
        figure.legend(loc="outside lower center", ncols=4, frameon=False)
        return rendered(figure)
