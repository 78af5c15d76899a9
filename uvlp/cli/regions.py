"""Commands for WFH."""

from json import dumps
from pathlib import Path

import uvlp
from uvlp import plots
from uvlp.config import DataSettings
from uvlp.errors import UserError


def dictionary(
    images: Path,
    out: Path,
    words: int = 1024,
    epochs: int = 8,
    momentum: float = 0.999,
    batch: int = 512,
    seed: int = 0,
) -> None:
    """Learns a visual dictionary by k-means with momentum, for --model.dictionary.

    Args:
        images: A store with region features. Its held-out images are left out.
        out: The .safetensors file to write.
        words: The dictionary's size, C.
        epochs: Passes over the features.
        momentum: The share of a word that stays at each of its updates.
        batch: Features in an update.
        seed: Decides the order, and the words to start from.
    """
    if min(words, epochs, batch) < 1 or not 0 <= momentum < 1:
        raise UserError("--words, --epochs and --batch must be at least 1, --momentum under 1")
    from uvlp.data import dictionary, dictionary_file
    from uvlp.data.order import Order
    from uvlp.data.store import Store
    from uvlp.hardware import default_device
    from uvlp.training.devices import prepare_device

    dictionary_file.refuse_foreign(out)
    store, device = Store(images, "regions"), default_device()
    prepare_device(device)
    order = Order("image", len(store), DataSettings().held_out, seed)
    learnt = dictionary.learn_from_store(store, order, words, device, epochs, momentum, batch)
    dictionary_file.write_dictionary(out, learnt, store.fitted().extractor)
    print(f"Wrote {words:,} words, {learnt.shape[1]:,} wide, to {out}.")


def tsne(
    model: str, /, images: Path, text: Path, plot: Path = Path("tsne.png"), json: bool = False
) -> None:
    """Draws text, region and hallucinated features, and scores the hallucinations of tags.

    Args:
        model: A model pre-trained with a hallucinator.
        images: A store with region features, best of pictures that the model has not seen.
        text: A corpus.
        plot: The .png file to draw to.
        json: Print the scores as JSON.
    """
    plots.refuse_foreign(plot)
    trained = uvlp.load(model)
    from uvlp.evaluation.hallucinations import Hallucinations

    found = Hallucinations(trained.model, images, text)
    plots.save(found.picture(), plot)
    scores = found.scores()
    print(
        dumps(scores)
        if json
        else f"Drew {plot}. The nearest class to a tag's hallucination is its own for "
        f"{scores['own_class']:.1%} of {scores['tags']:,} tags, and for "
        f"{scores['own_class_by_class']:.1%} in the mean of {scores['classes']} classes "
        f"(chance is {scores['chance']:.1%})."
    )
