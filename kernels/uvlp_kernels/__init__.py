"""uvlp's Triton kernels, each with a torch reference that runs wherever Triton does not."""

from uvlp_kernels.dispatch import use_reference
from uvlp_kernels.patch_mask import patch_mask
from uvlp_kernels.rem_loss import rem_loss
from uvlp_kernels.self_check import mismatches
from uvlp_kernels.window_attention import window_attention

__all__ = ["mismatches", "patch_mask", "rem_loss", "use_reference", "window_attention"]
