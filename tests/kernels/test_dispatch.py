import pytest
import torch

from tests.kernels.helpers import assert_near, noise, record_launches
from uvlp_kernels import dispatch, mismatches, patch_mask, rem_loss, use_reference, window_attention


@pytest.fixture
def triton_device(device):
    if not dispatch.uses_triton(device):
        pytest.skip("Triton is not in use")
    return device


def all_ops(qkv, table, boxes):
    logits = window_attention(qkv, table, 4, 2).sum(-1).flatten(1)
    dice, bce = rem_loss(logits, boxes, (4, 8))
    return (dice + bce + (patch_mask(boxes, (4, 8)) * logits).sum(1)).sum()


def inputs(device, batch=2):
    qkv, table = (x.to(device).requires_grad_() for x in (noise(batch, 4, 8, 96), noise(49, 2)))
    return qkv, table, torch.tensor([[0.1, 0.2, 0.7, 0.9]] * batch, device=device)


def test_all_ops_compile_into_one_graph(device):
    # aot_eager traces as Inductor does, without its minute of C++ compiling.
    backend = "inductor" if device.type == "cuda" else "aot_eager"
    compiled = torch.compile(all_ops, fullgraph=True, backend=backend)
    for batch in (2, 3):  # the second size makes the batch symbolic
        arguments = inputs(device, batch)
        found, expected = (
            (loss, *torch.autograd.grad(loss, arguments[:2]))
            for loss in (compiled(*arguments), all_ops(*arguments))
        )
        for a, b in zip(found, expected, strict=True):
            assert_near(a, b, 1e-5)


def test_use_reference_switches_triton_off_and_on(triton_device, monkeypatch):
    launches = record_launches(monkeypatch)
    use_reference(True)
    try:
        all_ops(*inputs(triton_device))
        assert mismatches(triton_device, torch.float32) == []
    finally:
        use_reference(False)
    assert launches == []
    all_ops(*inputs(triton_device))
    assert launches == ["_attention_kernel", "_rem_forward_kernel", "_patch_mask_kernel"]


def test_sound_kernels_pass_the_check_and_the_rng_is_untouched(device):
    state = torch.get_rng_state()
    dtypes = dispatch.FLOAT_DTYPES if device.type == "cuda" else [torch.float16]
    with torch.no_grad():
        assert [name for dtype in dtypes for name in mismatches(device, dtype)] == []
    assert torch.equal(torch.get_rng_state(), state)


def test_the_check_names_planted_faults(triton_device, monkeypatch):
    launch = dispatch.launch

    def faulty(kernel, programs, *arguments, **constants):
        if kernel.__name__ == "_patch_mask_kernel":
            raise RuntimeError("out of resources")
        launch(kernel, programs, *arguments, **constants)
        if kernel.__name__ == "_rem_backward_kernel":
            arguments[-1].mul_(1.02)
        if kernel.__name__ == "_table_gradient_kernel":
            arguments[-1][0] = torch.nan

    monkeypatch.setattr(dispatch, "launch", faulty)
    found = mismatches(triton_device, torch.float16)
    assert found == ["patch_mask", "rem_loss", "window_attention"]
