import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels.helpers import (
    TOLERANCE,
    assert_near,
    boxes_on_a_grid,
    expected_mask,
    noise,
    record_launches,
    seeded,
)
from uvlp_kernels import dispatch, rem_loss

GRID = (5, 7)
BOXES = torch.tensor([[0, 0, 1, 1], [0.41, 0.41, 0.42, 0.42], [0.1, 0.2, 0.8, 0.6]])


def equations(logits, boxes, grid):
    """Eq. 3 and Eq. 4 in float64, with 1 - sigmoid(x) written as sigmoid(-x)."""
    r = torch.tensor([expected_mask(box, grid) for box in boxes.tolist()], dtype=torch.float64)
    r_hat, one_minus_r_hat = 1 / (1 + torch.exp(-logits)), 1 / (1 + torch.exp(logits))
    dice = 1 - 2 * (r * r_hat).sum(1) / (r.sum(1) + r_hat.sum(1))
    return dice, -((1 - r) * one_minus_r_hat.log() + r * r_hat.log()).sum(1)


def check(logits, boxes, grid):
    logits = logits.detach().requires_grad_()
    exact = logits.detach().cpu().double().requires_grad_()
    weights = 1 + noise(len(boxes)).abs()
    losses = rem_loss(logits, boxes.to(logits.device), grid)
    for found, expected in zip(losses, equations(exact, boxes, grid), strict=True):
        assert found.dtype == torch.float32
        torch.testing.assert_close(found.cpu().double(), expected, rtol=1e-5, atol=1e-5)
        (grad,) = torch.autograd.grad(found, logits, weights.to(found), retain_graph=True)
        (wanted,) = torch.autograd.grad(expected, exact, weights.double(), retain_graph=True)
        rtol = TOLERANCE[logits.dtype]
        torch.testing.assert_close(grad.cpu().double(), wanted, rtol=rtol, atol=1e-6)


@pytest.mark.parametrize("dtype", list(TOLERANCE), ids=str)
def test_full_one_patch_and_ordinary_boxes(device, dtype):
    check(3 * noise(3, 35).to(device, dtype), BOXES, GRID)


@pytest.mark.parametrize(
    "signs", [torch.ones(3, 35), -torch.ones(3, 35), noise(3, 35).sign()], ids=["+", "-", "mixed"]
)
def test_logits_of_one_hundred(device, signs):
    check(100 * signs.to(device), BOXES, GRID)


@seeded
@given(case=boxes_on_a_grid(), scale=st.sampled_from([0, 1, 10]), seed=st.integers(0, 99))
def test_matches_the_equations(device, case, scale, seed):
    boxes, grid = case
    check(scale * noise(len(boxes), grid[0] * grid[1], seed=seed).to(device), boxes, grid)


def test_strided_inputs(device):
    check(noise(35, 6).to(device).T[::2], BOXES.T.contiguous().T, GRID)


def test_no_samples(device):
    logits = torch.zeros(0, 35, device=device, requires_grad=True)
    dice, bce = rem_loss(logits, torch.zeros(0, 4, device=device), GRID)
    (dice + bce).sum().backward()
    assert (dice.shape, bce.shape, logits.grad.shape) == ((0,), (0,), (0, 35))


def test_a_sum_takes_one_launch_each_way(device, monkeypatch):
    launches = record_launches(monkeypatch)
    logits = noise(3, 35).to(device).requires_grad_()
    exact = noise(3, 35).double().requires_grad_()
    for dice, bce in (rem_loss(logits, BOXES.to(device), GRID), equations(exact, BOXES, GRID)):
        (dice.sum() + bce.sum()).backward()  # gradients arrive with a stride of 0
    assert_near(logits.grad, exact.grad, 1e-5)
    kernels = ["_rem_forward_kernel", "_rem_backward_kernel"]
    assert launches == (kernels if dispatch.INTERPRETED or device.type == "cuda" else [])


@pytest.mark.parametrize(
    ("logits", "message"),
    [
        (torch.zeros(3, 36), r"\[3, 35\].*\[3, 36\]"),
        (torch.zeros(2, 35), r"\[3, 35\].*\[2, 35\]"),
        (torch.zeros(3, 35, dtype=torch.int64), "int64"),
        (torch.zeros(3, 35, device="meta"), "meta"),
    ],
)
def test_refuses_bad_input(logits, message):
    with pytest.raises(ValueError, match=message):
        rem_loss(logits, BOXES, GRID)
