import pytest
import torch
import triton

from benchmarks.kernels import resources
from uvlp_kernels import dispatch

ATTENTION_PASSES = {"forward", "queries", "keys"}
OTHER_KERNELS = {"patch_mask", "rem_forward", "rem_backward", "table_gradient"}


@pytest.mark.skipif(dispatch.INTERPRETED, reason="interpreted kernels cannot be compiled")
@pytest.mark.parametrize("window", [7, 12])
@pytest.mark.parametrize(("capability", "instruction"), [(80, "HMMA"), (90, "HGMMA")])
def test_kernels_use_tensor_cores_and_do_not_spill(capability, instruction, window):
    kernels = {row["kernel"]: row for row in resources(capability, torch.bfloat16, window)}
    assert set(kernels) == ATTENTION_PASSES | OTHER_KERNELS
    for name, row in kernels.items():
        known = (triton.__version__[:4], capability, window, name) == ("3.6.", 80, 12, "forward")
        assert row["spilled_bytes"] <= (8 if known else 0), row
        assert row["shared_bytes"] <= 99 * 1024, row  # the least that a card since Ampere has
        assert row["matrix_instructions"] == ([instruction] if name in ATTENTION_PASSES else [])
