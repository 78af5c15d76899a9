import pytest
import torch
from hypothesis import given

from tests.kernels.helpers import boxes_on_a_grid, centre, expected_mask, seeded
from uvlp_kernels import patch_mask


@pytest.mark.parametrize(
    ("box", "patches"),
    [
        ([0, 0, 1, 1], list(range(8))),
        ([0.3, 0.0, 0.7, 0.4], [1, 2]),
        ([0.375, 0.25, 0.625, 0.75], [1, 2, 5, 6]),  # every edge on a centre
        ([0.51, 0.51, 0.52, 0.52], [6]),
        ([0.0, 0.3, 0.8, 0.4], [1]),  # spans centres across, but none down
        ([1, 1, 1, 1], [7]),
    ],
)
def test_known_boxes(device, box, patches):
    mask = patch_mask(torch.tensor([box], dtype=torch.float32, device=device), (2, 4))
    assert mask.dtype == torch.float32
    assert mask.tolist() == [[float(patch in patches) for patch in range(8)]]


@seeded
@given(case=boxes_on_a_grid())
def test_matches_the_definition(device, case):
    boxes, grid = case
    expected = [expected_mask(box, grid) for box in boxes.tolist()]
    assert patch_mask(boxes.to(device), grid).tolist() == expected


@pytest.mark.parametrize("width", [7, 12, 23])
def test_an_edge_on_any_centre_includes_that_patch(device, width):
    boxes = torch.tensor([[0, 0, centre(i, width), 1] for i in range(width)], device=device)
    assert torch.equal(patch_mask(boxes, (1, width)).cpu(), torch.ones(width, width).tril())
    boxes = torch.tensor([[centre(i, width), 0, 1, 1] for i in range(width)], device=device)
    assert torch.equal(patch_mask(boxes, (1, width)).cpu(), torch.ones(width, width).triu())


def test_no_boxes(device):
    assert patch_mask(torch.zeros(0, 4, device=device), (3, 5)).shape == (0, 15)


@pytest.mark.parametrize(
    ("boxes", "grid", "message"),
    [
        (torch.zeros(4), (2, 2), r"\[B, 4\]"),
        (torch.zeros(1, 4).bfloat16(), (2, 2), "float32"),
        (torch.zeros(1, 4), (0, 2), "positive"),
    ],
)
def test_refuses_bad_input(boxes, grid, message):
    with pytest.raises(ValueError, match=message):
        patch_mask(boxes, grid)
