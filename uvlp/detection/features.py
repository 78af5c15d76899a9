"""Region features: RoI-align on the last map of a frozen timm backbone, averaged over the box."""

import hashlib
from collections.abc import Sequence

import numpy as np
import timm
import torch
from PIL import Image
from torchvision.ops import roi_align

from uvlp.data.readers.pictures import square
from uvlp.data.records import WHOLE_PICTURE, Box
from uvlp.detection.frozen import speed_up
from uvlp.errors import UserError

CELLS = 3  # along each side of a box


class Extractor:
    def __init__(self, backbone: str, size: int, device: torch.device) -> None:
        if "." not in backbone and ":" not in backbone:
            raise UserError(f"--backbone {backbone} names no weights; try resnet50.a1_in1k")
        try:
            self.network = timm.create_model(backbone, pretrained=True, num_classes=0).eval()
        except (OSError, RuntimeError, ValueError) as error:
            raise UserError(
                f"cannot load --backbone {backbone}: {str(error).splitlines()[0]}; "
                "check the name, and that huggingface.co can be reached"
            ) from None
        digest = hashlib.sha256()
        for weight in self.network.state_dict().values():
            digest.update(weight.numpy().tobytes())
        # By its weights, not by its name, which may be a folder or may come to mean others.
        self.name = f"{self.network.pretrained_cfg['architecture']}-{digest.hexdigest()[:8]}@{size}"
        self.size, self.device = size, device
        self._mean, self._std = (
            255 * torch.tensor(self.network.pretrained_cfg[name], device=device).view(3, 1, 1)
            for name in ("mean", "std")
        )
        speed_up(self.network, device)
        try:
            shape = self._maps([Image.new("RGB", (size, size))]).shape
        except (AssertionError, RuntimeError):
            shape = torch.Size()
        if len(shape) != 4 or shape[1] != self.network.num_features:
            raise UserError(f"--backbone {backbone} gives no feature map; give a convolutional one")

    def resized(self, picture: Image.Image) -> Image.Image:
        """Runs on a decoding thread."""
        return square(picture, WHOLE_PICTURE, self.size)

    @torch.inference_mode()
    def _maps(self, pictures: Sequence[Image.Image]) -> torch.Tensor:
        pixels = torch.from_numpy(np.array(pictures)).to(self.device).permute(0, 3, 1, 2)
        return self.network.forward_features((pixels - self._mean) / self._std)

    def __call__(
        self, pictures: Sequence[Image.Image], boxes: Sequence[Sequence[Box]]
    ) -> list[np.ndarray]:
        """fp16 [boxes, width] for each `resized` picture. Boxes are in 0..1."""
        maps = self._maps(pictures).contiguous()  # [B, width, side, side]
        corners = [maps.new_tensor(own).view(-1, 4) for own in boxes]
        cells = roi_align(maps, corners, CELLS, spatial_scale=maps.shape[-1], aligned=True)
        features = cells.mean((2, 3)).half().cpu().split([len(own) for own in boxes])
        return [own.numpy() for own in features]
