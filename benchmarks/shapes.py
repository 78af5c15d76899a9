"""The model sizes that are timed, built with new weights so that nothing is downloaded."""

from pathlib import Path
from typing import NamedTuple

from transformers import BertConfig, BertForMaskedLM, logging

from uvlp.data.expressions import CUE_WORDS
from uvlp.data.made_up import COLOURS, TAGS
from uvlp.data.tokens import SPECIAL


class Shapes(NamedTuple):
    vision: str
    size: int
    width: int
    depths: tuple[int, ...]
    bert: dict[str, int]

    def flags(self, folder: Path) -> list[str]:
        """Turns `base` into these shapes, given a folder to put a BERT in."""
        config = BertConfig(**self.bert)
        logging.disable_progress_bar()
        BertForMaskedLM(config).save_pretrained(folder)
        words = [*dict.fromkeys([*SPECIAL, *CUE_WORDS, *COLOURS, *" ".join(TAGS).split()])]
        unused = (f"[unused{number}]" for number in range(config.vocab_size - len(words)))
        (folder / "vocab.txt").write_text("\n".join([*words, *unused]))
        settings = {"vision": self.vision, "image-size": self.size, "fusion": folder}
        flags = [f"--model.{name}={value}" for name, value in settings.items()]
        new = [
            f"--model.vision-width={self.width}",
            "--model.vision-depths",
            *map(str, self.depths),
        ]
        return [*new, *flags]


_SMALL_BERT = {
    "num_hidden_layers": 4,
    "hidden_size": 256,
    "num_attention_heads": 4,
    "intermediate_size": 1024,
}
SHAPES = {
    "base": Shapes("swin_base_patch4_window12_384", 384, 128, (2, 2, 18, 2), {}),
    "light": Shapes("swin_tiny_patch4_window7_224", 224, 96, (2, 2, 6, 2), _SMALL_BERT),
}
