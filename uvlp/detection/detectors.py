"""transformers' detectors: those with classes of their own, and OWL's, which take any words."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
import transformers
from PIL import Image
from torch.nn import functional as F
from torchvision.ops import batched_nms, clip_boxes_to_image

from uvlp.detection.frozen import speed_up
from uvlp.errors import UserError

Found = dict[str, Any]  # an object of a line of boxes.jsonl
OPEN_FAMILIES = ("owlvit", "owlv2")
SIDE_STEP = 32  # sides are rounded to this, so that many pictures share a shape and need no padding
NMS_IOU = 0.5
MOST_OBJECTS = 100


class Detector:
    min_score = 0.8  # where DETR's boxes agree best with people's

    def __init__(self, name: str, device: torch.device, size: int | None) -> None:
        self.device = device
        self.processor = transformers.AutoImageProcessor.from_pretrained(name)
        self.model = self._load(name).eval()
        speed_up(self.model, device)
        own = self.processor.size
        self._shortest, self._longest = own.get("shortest_edge"), own.get("longest_edge")
        if size and not self._shortest:
            raise UserError(f"{name} takes pictures of one fixed size; leave out --size")
        if size:
            self._longest = self._longest and self._longest * size // self._shortest
            self._shortest = size
        self.side: int = self._shortest or max(own["height"], own["width"])

    def _load(self, name: str) -> Any:
        model = _whole(transformers.AutoModelForObjectDetection, name)
        self.tags: dict[int, str] = {
            number: tag for number, tag in model.config.id2label.items() if tag != "N/A"
        }
        return model

    def resized(self, picture: Image.Image) -> Image.Image:
        """Runs on a decoding thread."""
        if not self._shortest:
            return picture
        scale = self._shortest / min(picture.size)
        scale = min(scale, self._longest / max(picture.size)) if self._longest else scale
        width, height = (SIDE_STEP * max(1, round(n * scale / SIDE_STEP)) for n in picture.size)
        return picture.resize((width, height), Image.Resampling.BILINEAR)

    def shape(self, resized: Image.Image) -> tuple[int, int] | None:
        """Pictures of one shape can share a batch."""
        return resized.size if self._shortest else None

    def _outputs(self, pixels: torch.Tensor) -> Any:
        return self.model(pixel_values=pixels)

    @torch.inference_mode()
    def __call__(
        self, pictures: Sequence[Image.Image], sizes: Sequence[tuple[int, int]], min_score: float
    ) -> list[list[Found]]:
        """The objects of each `resized` picture, best first, in the pixels of its full size."""
        inputs = self.processor(pictures, do_resize=not self._shortest, return_tensors="pt")
        with torch.autocast("cuda", torch.float16, enabled=self.device.type == "cuda"):
            outputs = self._outputs(inputs["pixel_values"].to(self.device))
        answers = SimpleNamespace(
            logits=outputs.logits.float().cpu(), pred_boxes=outputs.pred_boxes.float().cpu()
        )
        shapes = [size[::-1] for size in sizes]
        results = self.processor.post_process_object_detection(answers, min_score, shapes)
        return [self._objects(*pair) for pair in zip(results, shapes, strict=True)]

    def _objects(self, result: dict[str, torch.Tensor], shape: Any) -> list[Found]:
        boxes, scores = clip_boxes_to_image(result["boxes"], shape), result["scores"]
        labels = result["labels"].tolist()
        return [
            {
                "tag": self.tags[labels[n]],
                "box": [round(edge, 1) for edge in boxes[n].tolist()],
                "score": round(scores[n].item(), 4),
            }
            for n in batched_nms(boxes, scores, result["labels"], NMS_IOU)[:MOST_OBJECTS].tolist()
            if labels[n] in self.tags and (boxes[n, 2:] - boxes[n, :2]).min() >= 1
        ]


class OpenDetector(Detector):
    """The words are encoded once, where the model's own forward does so for every picture."""

    min_score = 0.1  # its scores are low even for plain sights

    @torch.no_grad()
    def __init__(self, name: str, device: torch.device, size: int | None, words: list[str]) -> None:
        super().__init__(name, device, size)
        self.tags = dict(enumerate(words))
        tokens = transformers.AutoTokenizer.from_pretrained(name)(
            [f"a photo of a {word}" for word in words],
            padding="max_length",
            truncation=True,
            max_length=self.model.config.text_config.max_position_embeddings,
            return_tensors="pt",
        ).to(device)
        both = getattr(self.model, self.model.config.model_type)
        encoded = both.text_model(tokens["input_ids"], tokens["attention_mask"]).pooler_output
        self._queries = F.normalize(both.text_projection(encoded))  # [words, D]

    def _load(self, name: str) -> Any:
        return _whole(transformers.AutoModelForZeroShotObjectDetection, name)

    def _outputs(self, pixels: torch.Tensor) -> Any:
        grid = self.model.image_embedder(pixels)[0]  # [B, H, W, D]
        patches = grid.flatten(1, 2)
        logits = self.model.class_predictor(patches, self._queries.expand(len(grid), -1, -1))[0]
        return SimpleNamespace(logits=logits, pred_boxes=self.model.box_predictor(patches, grid))


def _whole(kind: Any, name: str) -> Any:
    model, report = kind.from_pretrained(name, dtype=torch.float32, output_loading_info=True)
    if missing := sorted(report["missing_keys"]):
        raise UserError(
            f"{name} lacks {len(missing)} weights, such as {missing[0]}; give a whole one"
        )
    return model


def load_detector(name: str, device: torch.device, size: int | None, words: list[str]) -> Detector:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        family = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False).model_type
        if family in OPEN_FAMILIES and not words:
            raise UserError(f"{name} has no classes of its own; give --words or --nouns-from")
        if words and family not in OPEN_FAMILIES:
            raise UserError(
                f"{name} is a {family}, and only OWL-ViT and OWLv2 can be given words; "
                "try --detector google/owlv2-base-patch16-ensemble"
            )
        return OpenDetector(name, device, size, words) if words else Detector(name, device, size)
    except (OSError, ValueError) as error:
        raise UserError(
            f"cannot load --detector {name}: {str(error).splitlines()[0]} "
            "Check the name, and that huggingface.co can be reached"
        ) from None
