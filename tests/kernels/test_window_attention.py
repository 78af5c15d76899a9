import pytest
import torch
from timm.models.swin_transformer import SwinTransformerBlock

from tests.kernels.helpers import TOLERANCE, assert_near, noise, record_launches
from uvlp_kernels import (
    dispatch,
    window_attention,
    window_attention_cpu,
    window_attention_reference,
)


def inputs(batch, down, across, window, heads, head_dim):
    qkv = noise(batch, down * window, across * window, 3 * heads * head_dim)
    return qkv, noise((2 * window - 1) ** 2, heads, seed=1)


def value_and_gradients(op, qkv, table, *settings):
    qkv, table = qkv.detach().requires_grad_(), table.detach().requires_grad_()
    out = op(qkv, table, *settings)
    grad = noise(*out.shape, seed=2).bfloat16().to(out)  # exact in every dtype
    return out, *torch.autograd.grad(out, (qkv, table), grad)


def definition(qkv, table, window, shift):
    """Attention over the whole picture, in which tokens of different windows cannot meet."""
    _, height, width, _ = qkv.shape
    y, x = torch.cartesian_prod(torch.arange(height), torch.arange(width)).T
    wrapped_y, wrapped_x = y < shift, x < shift
    y, x = (y - shift) % height, (x - shift) % width

    def same(a, b):
        return (a[:, None] == a) & (b[:, None] == b)

    dy, dx = (a[:, None] % window - a % window + window - 1 for a in (y, x))
    q, k, v = qkv.flatten(1, 2).unflatten(2, (3, table.shape[1], -1)).unbind(2)
    scores = torch.einsum("bihd,bjhd->bijh", q, k) / q.shape[-1] ** 0.5
    scores = scores + table[dy * (2 * window - 1) + dx]
    scores = scores - 100 * ~same(wrapped_y, wrapped_x)[..., None]
    weights = scores.masked_fill(~same(y // window, x // window)[..., None], -torch.inf).softmax(2)
    return torch.einsum("bijh,bjhd->bihd", weights, v).flatten(2).unflatten(1, (height, width))


def check(qkv, table, window, shift, tolerance):
    found = value_and_gradients(window_attention, qkv, table, window, shift)
    exact = value_and_gradients(definition, qkv.cpu().double(), table.cpu().double(), window, shift)
    assert [x.dtype for x in found] == [qkv.dtype, qkv.dtype, table.dtype]
    for ours, theirs in zip(found, exact, strict=True):
        assert_near(ours, theirs, tolerance)


@pytest.mark.parametrize(
    ("batch", "down", "across", "window", "heads", "head_dim", "shift", "dtype"),
    [
        (1, 1, 1, 12, 1, 32, 6, torch.float32),
        (1, 2, 2, 12, 1, 32, 6, torch.float16),
        (2, 1, 1, 12, 2, 32, 0, torch.bfloat16),
        (1, 2, 1, 7, 3, 32, 3, torch.float16),
        (1, 1, 2, 8, 1, 64, 0, torch.float16),
        (3, 3, 4, 4, 1, 16, 1, torch.float16),  # several runs of a kind, starting mid-image
        (3, 2, 2, 4, 2, 16, 0, torch.float32),
        (1, 1, 2, 14, 1, 24, 7, torch.float32),  # not a shape that the kernel takes
    ],
    ids=str,
)
def test_matches_the_definition(device, batch, down, across, window, heads, head_dim, shift, dtype):
    qkv, table = inputs(batch, down, across, window, heads, head_dim)
    check(qkv.to(device, dtype), table.to(device, dtype), window, shift, TOLERANCE[dtype])


def test_large_scores_overcome_the_finite_mask(device):
    qkv, table = inputs(1, 2, 2, 4, 1, 16)
    check(8 * qkv.to(device), table.to(device), 4, 2, 2e-4)


@pytest.mark.parametrize("offset", [-200, -30, 50, 200])
def test_a_head_whose_scores_are_all_far_from_zero(device, offset):
    qkv, table = inputs(2, 2, 1, 4, 2, 16)
    table[:, 1] += offset
    check(qkv.to(device), table.to(device), 4, 0, 2e-4)


def test_strided_inputs_and_an_fp32_table_under_autocast(device):
    qkv, table = inputs(1, 2, 1, 4, 2, 16)
    qkv, table = qkv.to(device, torch.float16).transpose(1, 2), table.to(device).T.contiguous().T
    with torch.autocast(device.type, torch.float16):
        check(qkv, table, 4, 2, TOLERANCE[torch.float16])


@pytest.mark.parametrize("windows_in_cache", [2, 7])
def test_the_reference_in_blocks_that_divide_nothing_evenly(monkeypatch, windows_in_cache):
    scores = windows_in_cache * 3 * 16 * 16 // torch.get_num_threads()
    monkeypatch.setattr(window_attention_cpu, "_SCORES_IN_CACHE", scores)
    monkeypatch.setattr(dispatch, "_reference_forced", True)
    check(*inputs(3, 1, 3, 4, 3, 16), 4, 2, 1e-5)


@pytest.mark.parametrize(("size", "window", "shift"), [((14, 14), 7, 3), ((12, 12), 12, 0)])
def test_matches_a_timm_block(device, size, window, shift):
    block = SwinTransformerBlock(32, size, 1, window_size=window, shift_size=shift).to(device)
    attention = block.attn
    table = attention.relative_position_bias_table
    table.data.copy_(noise(*table.shape))
    x = noise(1, *size, 32).to(device).requires_grad_()
    ours = attention.proj(window_attention(attention.qkv(x), table, window, shift))
    grad = noise(*x.shape, seed=1).to(device)
    found, expected = (
        (out, *torch.autograd.grad(out, [x, *attention.parameters()], grad))
        for out in (ours, block._attn(x))
    )
    for a, b in zip(found, expected, strict=True):
        assert_near(a, b, 1e-5)


def test_no_images(device):
    qkv, table = (x.to(device) for x in inputs(0, 1, 2, 4, 2, 16))
    out, grad_qkv, grad_table = value_and_gradients(window_attention, qkv, table, 4, 2)
    assert (out.shape, grad_qkv.shape) == ((0, 4, 8, 32), qkv.shape)
    assert not grad_table.any()


@pytest.mark.parametrize("generation", [7, 8])
def test_cards_before_ampere_get_the_reference(device, monkeypatch, generation):
    if not dispatch.uses_triton(device):
        pytest.skip("Triton is not in use")
    monkeypatch.setattr(dispatch, "generation", lambda _: generation)
    launches = record_launches(monkeypatch)
    window_attention(*(x.to(device) for x in inputs(1, 1, 1, 4, 1, 16)), 4, 0)
    assert len(launches) == (generation >= 8)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize(("side", "window", "heads"), [(8, 12, 4), (2, 12, 16), (8, 7, 3)])
def test_real_sizes_are_right_and_repeat_bit_for_bit(side, window, heads):
    qkv, table = (x.cuda().bfloat16() for x in inputs(16, side, side, window, heads, 32))
    settings = window, window // 2
    first, second = (value_and_gradients(window_attention, qkv, table, *settings) for _ in range(2))
    reference = window_attention_reference.reference
    expected = value_and_gradients(reference, qkv.double(), table.double(), *settings)
    for a, b, exact in zip(first, second, expected, strict=True):
        assert torch.equal(a, b)
        assert_near(a, exact, TOLERANCE[torch.bfloat16])


@pytest.mark.parametrize(
    ("shape", "table", "shift", "message"),
    [
        ((1, 4, 6, 96), (49, 2), 0, "multiples of the window"),
        ((1, 4, 4, 96), (49, 2), 4, "shift"),
        ((1, 4, 4, 96), (25, 2), 0, r"\[49, heads\]"),
        ((1, 4, 4, 96), (49, 5), 0, "5 heads"),
        ((1, 16, 96), (49, 2), 0, r"\[B, H, W"),
    ],
)
def test_refuses_bad_input(shape, table, shift, message):
    with pytest.raises(ValueError, match=message):
        window_attention(torch.zeros(shape), torch.zeros(table), 4, shift)
