"""`uvlp detect --sample`: a sheet of a few pictures with the boxes that they would get."""

from pathlib import Path
from random import Random

from PIL import Image

from uvlp.config import RankSettings
from uvlp.data.readers.image_sources import ImageSources
from uvlp.data.readers.pictures import read_picture
from uvlp.data.records import seen_through
from uvlp.detection.labeller import Work, load_labeller
from uvlp.detection.settings import Detection
from uvlp.detection.words import wanted_words
from uvlp.display import say
from uvlp.drawing import SHOWN_PIXELS, Mark, Panel, sheet
from uvlp.errors import UserError
from uvlp.training.ranks import Ranks


def sample_sheet(sources: list[Path], settings: Detection, count: int) -> Image.Image:
    pictures, ranks = ImageSources(sources), Ranks(RankSettings().timeout)
    files = [pictures[n] for n in Random(0).sample(range(len(pictures)), min(count, len(pictures)))]
    labeller = load_labeller(settings, wanted_words(settings), ranks, None)
    panels = []
    for place, line in sorted(labeller.lines(map(Work, files)), key=lambda pair: pair[0]):
        if "reason" in line:
            say(f"{line['place']}: {line['reason']} ({line['detail']})")
            continue
        whole = (0, 0, line["width"], line["height"])
        marks = [
            Mark(seen_through(item["box"], whole), f"{item['tag']} {item['score']:.2f}")
            for item in line["objects"]
        ]
        panels.append(
            Panel(read_picture(files[place], SHOWN_PIXELS)[0], line["image"], marks=marks)
        )
    if not panels:
        raise UserError("none of the sampled pictures can be read; check the folder")
    return sheet(panels, inches=3.6)
