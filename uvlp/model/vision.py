"""The vision encoder: uint8 pixels in, one feature a patch out."""

from collections.abc import Callable
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uvlp.config import ModelSettings, Shape
from uvlp.errors import UserError
from uvlp.model.swin import SwinBlock

HEAD_WIDTH = 32
RunBlock = Callable[..., Tensor]


def _is_swin(name: str) -> bool:
    return timm.models.is_model_in_modules(name, ["swin_transformer"])


def _resizing(shape: Shape) -> dict[str, Any]:
    """timm's arguments for the settings that reshape a new encoder."""
    width, depths, window = shape.vision_width, shape.vision_depths, shape.vision_window
    if not (width or depths or window):
        return {}
    if "." in shape.vision:
        raise UserError(
            f"the weights of {shape.vision} fix its shape; set --model.vision-width, "
            "--model.vision-depths and --model.vision-window to None"
        )
    if not (width and depths) or width % HEAD_WIDTH:
        raise UserError(
            f"give --model.vision-width, a multiple of {HEAD_WIDTH}, with --model.vision-depths"
        )
    if not _is_swin(shape.vision):
        return {"embed_dim": width, "depth": sum(depths), "num_heads": width // HEAD_WIDTH}
    heads = [(width << stage) // HEAD_WIDTH for stage in range(len(depths))]
    windows = {"window_size": window} if window else {}
    return {"embed_dim": width, "depths": depths, "num_heads": heads, **windows}


def timm_arguments(shape: Shape) -> dict[str, Any]:
    return {"img_size": shape.image_size, **_resizing(shape)}


def stock_encoder(settings: ModelSettings, pretrained: bool) -> Any:
    """The encoder as timm builds it."""
    name = settings.vision
    if not timm.models.is_model_in_modules(name, ["swin_transformer", "vision_transformer"]):
        raise UserError(
            f"--model.vision {name} is not one of timm's Swin (v1) or plain ViT models; "
            "try swin_tiny_patch4_window7_224.ms_in1k"
        )
    try:
        encoder = timm.create_model(
            name,
            pretrained=pretrained and not _resizing(settings),
            num_classes=0,
            drop_path_rate=settings.dropout,
            **timm_arguments(settings),
        )
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"cannot load --model.vision {name}: {str(error).splitlines()[0]}; "
            "check the name, and that huggingface.co can be reached"
        ) from None
    if settings.vision_width:  # at timm's 0.02, a narrow encoder is slow to learn
        for layer in encoder.modules():
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=layer.in_features**-0.5)
    return encoder


class VisionEncoder(nn.Module):
    """Wraps a timm model, whose state dict keeps its names, shapes and values."""

    mean: Tensor
    std: Tensor
    keep_rates: Tensor

    def __init__(self, stock: Any, settings: ModelSettings) -> None:
        super().__init__()
        self.size, self.width = settings.image_size, stock.num_features
        self.is_swin, self.drops_paths = _is_swin(settings.vision), settings.dropout > 0
        if self.is_swin:
            self.grid: tuple[int, int] = stock.layers[-1].output_resolution
            self.blocks: list[nn.Module] = self._replace_swin_blocks(stock)
        else:
            self.grid = stock.patch_embed.grid_size
            self.blocks = list(stock.blocks)
            stock.attn_pool, stock.fc_norm = None, nn.Identity()  # only a classifier uses them
            stock.global_pool = ""
            stock.set_grad_checkpointing(settings.recompute)
        self.timm = stock
        self.frozen_blocks = min(settings.frozen_blocks, len(self.blocks))
        self.is_frozen = self.frozen_blocks == len(self.blocks)
        self._freeze()
        for name in ("mean", "std"):
            statistic = 255 * torch.tensor(stock.pretrained_cfg[name]).view(3, 1, 1)
            self.register_buffer(name, statistic, persistent=False)
        rates = torch.linspace(0, settings.dropout, len(self.blocks))  # as timm spreads them
        self.register_buffer("keep_rates", 1 - rates.view(-1, 1, 1, 1, 1, 1), persistent=False)

    def _replace_swin_blocks(self, stock: Any) -> list[nn.Module]:
        for stage in stock.layers:
            for number, block in enumerate(stage.blocks):
                side, window = block.input_resolution[0], block.window_size[0]
                if side % window:
                    raise UserError(
                        f"--model.image-size {self.size} gives a stage of {side} x {side} patches, "
                        f"which windows of {window} do not tile; use the size in the model's name"
                    )
                stage.blocks[number] = SwinBlock(block)
        return [block for stage in stock.layers for block in stage.blocks]

    def _freeze(self) -> None:
        """The first blocks and all that feeds them. The final norm goes with the last block."""
        if self.is_frozen:
            self.timm.requires_grad_(False)
        elif self.frozen_blocks:
            last = list(self.blocks[self.frozen_blocks - 1].parameters())[-1]
            for parameter in self.timm.parameters():  # timm registers them in the order of use
                parameter.requires_grad_(False)
                if parameter is last:
                    break

    def train(self, mode: bool = True) -> "VisionEncoder":
        super().train(mode)
        for block in self.blocks[: self.frozen_blocks]:
            block.eval()
        return self

    def normalise(self, pixels: Tensor, flips: Tensor | None) -> Tensor:
        """uint8 [B, H, W, 3] to float [B, 3, size, size], channels last in memory."""
        if flips is not None:
            pixels = torch.where(flips.view(-1, 1, 1, 1), pixels.flip(2), pixels)
        x = pixels.permute(0, 3, 1, 2).float()
        if x.shape[-1] != self.size:
            x = F.interpolate(x, self.size, mode="bicubic", antialias=True).clamp_(0, 255)
        return x.sub_(self.mean).div_(self.std).to(next(self.timm.parameters()).dtype)

    def _swin(self, x: Tensor, run: RunBlock) -> Tensor:
        scales: list[Tensor | None] = [None] * len(self.blocks)
        if self.training and self.drops_paths and not self.is_frozen:
            kept = self.keep_rates.expand(-1, 2, len(x), 1, 1, 1).bernoulli()
            trained = (kept / self.keep_rates).to(x.dtype)[self.frozen_blocks :]
            scales[self.frozen_blocks :] = trained.unbind()
        scale = iter(scales)
        x = self.timm.patch_embed(x)  # [B, H, W, C]
        for stage in self.timm.layers:
            x = stage.downsample(x)
            for block in stage.blocks:
                x = run(block, x, next(scale))
        return self.timm.norm(x).flatten(1, 2)

    def forward(self, pixels: Tensor, flips: Tensor | None, run: RunBlock) -> Tensor:
        """[B, patches, width], row by row."""
        x = self.normalise(pixels, flips)
        if self.is_swin:
            return self._swin(x, run)
        return self.timm(x)[:, self.timm.num_prefix_tokens :]
