"""Shifted-window attention in Triton.

A program owns one head and a block of a window's tokens (its rows), and meets them with all the
tokens of that window, a chunk of columns at a time. It does so for a run of windows of one kind.
There are four kinds: the shift wraps a window round the bottom edge or not, and round the right
edge or not. Windows of a kind have the same mask and the same pattern of tokens, so these and the
bias are worked out once and stay in registers, and the loop only adds an offset.

The same walk serves three passes. "forward" and "queries" (the gradients of q and of the bias) own
queries; "keys" (the gradients of k and v) owns keys. So every sum has one owner and one order.

A slot is a token's place in its window, row by row. Scores are kept in base 2.
"""

# The kernels grow tuples from `()`, which mypy types as always empty.
# mypy: disable-error-code="assignment"

import itertools
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from uvlp_kernels import dispatch
from uvlp_kernels.window_attention_reference import MASKED

# Four programs for each of an H100's 132 multiprocessors. It is not read from the device, so that
# the order of the bias gradient's sum depends on the shapes alone.
_PROGRAMS = 528
_SHORTEST_RUN = 8  # windows, over which a program spreads the cost of gathering the bias
_LOG2_E = tl.constexpr(1.4426950408889634)
_MASKED = tl.constexpr(MASKED)


@triton.jit
def _locate(slots: tl.tensor, frame: tl.tuple, WINDOW: tl.constexpr) -> tuple[tl.tensor, ...]:
    """For each slot: its token in the first window of its kind, its region and its place.

    Tokens of different regions are masked from each other. The difference of two places is their
    row of the bias table, counted from its middle.
    """
    height, width, first_y, first_x = frame
    slots = tl.minimum(slots, WINDOW * WINDOW - 1)  # padding repeats a token, so loads need no mask
    y, x = first_y + slots // WINDOW, first_x + slots % WINDOW
    token = tl.where(y < height, y, y - height) * width + tl.where(x < width, x, x - width)
    region = 2 * (y < height).to(tl.int32) + (x < width).to(tl.int32)
    return token, region, y * (2 * WINDOW - 1) + x


@triton.jit
def _bias(
    table: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    frame: tl.tuple,
    WINDOW: tl.constexpr,
    HEADS: tl.constexpr,
    PASS: tl.constexpr,
) -> tl.tensor:
    """What is added to the scores [rows, columns]: bias, mask, and -inf for padding columns."""
    _, row_region, row_place = _locate(rows[:, None], frame, WINDOW)
    _, column_region, column_place = _locate(columns[None, :], frame, WINDOW)
    offset = column_place - row_place if PASS == "keys" else row_place - column_place
    bias = tl.load(table + (2 * WINDOW * (WINDOW - 1) + offset) * HEADS).to(tl.float32)
    bias += tl.where(row_region == column_region, 0.0, _MASKED)
    return tl.where(columns[None, :] < WINDOW * WINDOW, bias * _LOG2_E, -float("inf"))


@triton.jit
def _vectors(
    first: tl.tensor, tokens: tl.tensor, STRIDE: tl.constexpr, HEAD_DIM: tl.constexpr
) -> tl.tensor:
    """Pointers [tokens, HEAD_DIM] to one head's vectors in one image."""
    # Unsigned, because the upper half of a signed offset would take up a register.
    return first + (tokens[:, None] * STRIDE + tl.arange(0, HEAD_DIM)[None, :]).to(tl.uint32)


@triton.jit
def _dot(a: tl.tensor, b: tl.tensor, total: tl.tensor) -> tl.tensor:
    if b.dtype == tl.float32:
        # Three TF32 products keep fp32's accuracy on tensor cores.
        total = tl.dot(a, b, total, input_precision="tf32x3")
    else:
        total = tl.dot(a.to(b.dtype), b, total)
    return total


@triton.jit
def _forward(
    qkv: tl.tensor,
    out: tl.tensor,
    log_sums: tl.tensor,
    own: tl.tuple,
    others: tl.tuple,
    biases: tl.tuple,
    C: tl.constexpr,
    D: tl.constexpr,
) -> None:
    rows, tokens, real, stored = own
    q = tl.load(_vectors(qkv, tokens, 3 * C, D))
    scores = ()
    top = tl.full(rows.shape, -float("inf"), tl.float32)
    for i in tl.static_range(len(others)):
        k = tl.load(_vectors(qkv + C, others[i], 3 * C, D))
        scores += (_dot(q, tl.trans(k), None) * (D**-0.5 * _LOG2_E) + biases[i],)
        top = tl.maximum(top, tl.max(scores[i], 1))
    total = tl.zeros(rows.shape, tl.float32)
    mixed = tl.zeros(q.shape, tl.float32)
    for i in tl.static_range(len(others)):
        weights = tl.exp2(scores[i] - top[:, None])
        total += tl.sum(weights, 1)
        mixed = _dot(weights, tl.load(_vectors(qkv + 2 * C, others[i], 3 * C, D)), mixed)
    tl.store(_vectors(out, tokens, C, D), mixed * (1 / total)[:, None], real[:, None])
    tl.store(log_sums + rows, top + tl.log2(total), stored)


@triton.jit
def _query_gradients(
    qkv: tl.tensor,
    out: tl.tensor,
    log_sums: tl.tensor,
    grad_out: tl.tensor,
    grad_qkv: tl.tensor,
    baselines: tl.tensor,
    own: tl.tuple,
    others: tl.tuple,
    biases: tl.tuple,
    grad_biases: tl.tuple,
    C: tl.constexpr,
    D: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    rows, tokens, real, stored = own
    q = tl.load(_vectors(qkv, tokens, 3 * C, D))
    grad = tl.load(_vectors(grad_out, tokens, C, D))
    log_sum = tl.load(log_sums + rows, stored, 0.0)
    # Softmax's backward subtracts the weighted mean of a row's gradients, which is grad . out.
    mixed = tl.load(_vectors(out, tokens, C, D))
    baseline = tl.sum(grad.to(tl.float32) * mixed.to(tl.float32), 1)
    grad_q = tl.zeros(q.shape, tl.float32)
    updated = ()
    for i in tl.static_range(len(others)):
        k = tl.load(_vectors(qkv + C, others[i], 3 * C, D))
        v = tl.load(_vectors(qkv + 2 * C, others[i], 3 * C, D))
        scores = _dot(q, tl.trans(k), None) * (D**-0.5 * _LOG2_E) + biases[i]
        weights = tl.exp2(scores - log_sum[:, None])
        grad_scores = weights * (_dot(grad, tl.trans(v), None) - baseline[:, None])
        updated += (grad_biases[i] + grad_scores,)
        grad_q = _dot(grad_scores, k, grad_q)
    tl.store(_vectors(grad_qkv, tokens, 3 * C, D), grad_q * D**-0.5, real[:, None])
    tl.store(baselines + rows, baseline, stored)
    return updated


@triton.jit
def _key_gradients(
    qkv: tl.tensor,
    log_sums: tl.tensor,
    grad_out: tl.tensor,
    grad_qkv: tl.tensor,
    baselines: tl.tensor,
    own: tl.tuple,
    chunks: tl.tuple,
    others: tl.tuple,
    biases: tl.tuple,
    C: tl.constexpr,
    D: tl.constexpr,
) -> None:
    _, tokens, real, _ = own
    k = tl.load(_vectors(qkv + C, tokens, 3 * C, D))
    v = tl.load(_vectors(qkv + 2 * C, tokens, 3 * C, D))
    grad_k = tl.zeros(k.shape, tl.float32)
    grad_v = tl.zeros(v.shape, tl.float32)
    for i in tl.static_range(len(others)):
        q = tl.load(_vectors(qkv, others[i], 3 * C, D))
        grad = tl.load(_vectors(grad_out, others[i], C, D))
        scores = _dot(k, tl.trans(q), None) * (D**-0.5 * _LOG2_E) + biases[i]  # [keys, queries]
        weights = tl.exp2(scores - tl.load(log_sums + chunks[i])[None, :])
        grad_v = _dot(weights, grad, grad_v)
        grad_weights = _dot(v, tl.trans(grad), None) - tl.load(baselines + chunks[i])[None, :]
        grad_k = _dot(weights * grad_weights, q, grad_k)
    tl.store(_vectors(grad_qkv + C, tokens, 3 * C, D), grad_k * D**-0.5, real[:, None])
    tl.store(_vectors(grad_qkv + 2 * C, tokens, 3 * C, D), grad_v, real[:, None])


@triton.jit
def _find_run(
    run: tl.tensor,
    run_length: tl.tensor,
    batch: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    shift: tl.tensor,
    WINDOW: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """The rectangle of windows of a run's kind (top, left, down, across), and its first window."""
    wrapped = (shift > 0).to(tl.int32)
    whole_down, whole_across = height // WINDOW - wrapped, width // WINDOW - wrapped
    found = (run, run, run, run, run)
    for kind in tl.static_range(4):
        top, down = (whole_down, wrapped) if kind // 2 else (0 * run, whole_down)
        left, across = (whole_across, wrapped) if kind % 2 else (0 * run, whole_across)
        if run >= 0:
            found = (top, left, down, across, run * run_length)
        run -= tl.cdiv(batch * down * across, run_length)
    return found


@triton.jit(do_not_specialize=["batch", "height", "width", "shift", "run_length"])
def _attention_kernel(
    qkv: tl.tensor,  # [B, H, W, 3, HEADS, D]
    table: tl.tensor,  # [(2 * WINDOW - 1)**2, HEADS]
    out: tl.tensor,  # [B, H, W, HEADS, D]
    log_sums: tl.tensor,  # [B, windows, HEADS, SLOTS], log2 of softmax's denominator
    grad_out: tl.tensor,
    grad_qkv: tl.tensor,
    baselines: tl.tensor,  # like log_sums; "queries" writes it for "keys"
    grad_bias: tl.tensor,  # [runs, HEADS, SLOTS, SLOTS]
    batch: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    shift: tl.tensor,
    run_length: tl.tensor,
    PASS: tl.constexpr,
    WINDOW: tl.constexpr,
    HEADS: tl.constexpr,
    D: tl.constexpr,
    SLOTS: tl.constexpr,
    ROWS: tl.constexpr,
    EDGES: tl.constexpr,  # of the chunks of columns
) -> None:
    C: tl.constexpr = HEADS * D
    BLOCKS: tl.constexpr = (SLOTS + ROWS - 1) // ROWS
    # Programs that read the same cache lines are neighbours, so that they run at the same time.
    rows = tl.program_id(0) % BLOCKS * ROWS + tl.arange(0, ROWS)
    head = tl.program_id(0) // BLOCKS % HEADS
    run = tl.program_id(0) // (BLOCKS * HEADS)
    top, left, down, across, start = _find_run(run, run_length, batch, height, width, shift, WINDOW)
    # The image's size, and the corner of the first window of this kind.
    frame = (height, width, top * WINDOW + shift, left * WINDOW + shift)

    # The rows, their tokens, which of them are not padding, and which have a place in log_sums.
    own = (rows, _locate(rows, frame, WINDOW)[0], rows < WINDOW * WINDOW, rows < SLOTS)
    chunks = ()
    others = ()  # the tokens of each chunk
    biases = ()
    grad_biases = ()
    for i in tl.static_range(len(EDGES) - 1):
        chunks += (tl.arange(EDGES[i], EDGES[i + 1]),)
        others += (_locate(chunks[i], frame, WINDOW)[0],)
        biases += (_bias(table + head, rows, chunks[i], frame, WINDOW, HEADS, PASS),)
        grad_biases += (tl.zeros(biases[i].shape, tl.float32),)

    stop = tl.minimum(start + run_length, batch * down * across)
    # Hoisting address arithmetic out of the loop would take registers that the bias needs.
    for index in tl.range(start, stop, disable_licm=True):
        # How far this window is from the first of its kind, in windows, with the images stacked.
        y = index // across // down * (height // WINDOW) + index // across % down
        x = index % across
        # The move is 64-bit; the tokens' offsets stay within an image and fit in 32.
        move = (tl.cast(y, tl.int64) * width + x) * WINDOW
        at_qkv = move * (3 * C) + head * D
        at_out = move * C + head * D
        window = tl.cast((top + y) * (width // WINDOW) + left + x, tl.int64)
        at_sums = (window * HEADS + head) * SLOTS
        if PASS == "forward":
            _forward(qkv + at_qkv, out + at_out, log_sums + at_sums, own, others, biases, C, D)
        elif PASS == "queries":
            grad_biases = _query_gradients(
                qkv + at_qkv, out + at_out, log_sums + at_sums,
                grad_out + at_out, grad_qkv + at_qkv, baselines + at_sums,
                own, others, biases, grad_biases, C, D,
            )  # fmt: skip
        else:
            _key_gradients(
                qkv + at_qkv, log_sums + at_sums,
                grad_out + at_out, grad_qkv + at_qkv, baselines + at_sums,
                own, chunks, others, biases, C, D,
            )  # fmt: skip

    if PASS == "queries":
        grad_bias += ((run * HEADS + head) * SLOTS + rows[:, None]) * SLOTS
        for i in tl.static_range(len(chunks)):
            tl.store(grad_bias + chunks[i][None, :], grad_biases[i], rows[:, None] < SLOTS)


@triton.jit
def _table_gradient_kernel(
    grad_bias: tl.tensor,  # [HEADS, SLOTS, SLOTS]
    grad_table: tl.tensor,
    WINDOW: tl.constexpr,
    HEADS: tl.constexpr,
    SLOTS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Sum, for one entry of the table, over the pairs of tokens that are its offset apart."""
    entry = tl.program_id(0)
    head = entry % HEADS
    queries = tl.arange(0, BLOCK)
    key_y = queries // WINDOW - (entry // HEADS // (2 * WINDOW - 1) - (WINDOW - 1))
    key_x = queries % WINDOW - (entry // HEADS % (2 * WINDOW - 1) - (WINDOW - 1))
    real = (queries < WINDOW * WINDOW) & (key_y >= 0) & (key_y < WINDOW)
    real &= (key_x >= 0) & (key_x < WINDOW)
    pairs = grad_bias + (head * SLOTS + queries) * SLOTS + key_y * WINDOW + key_x
    tl.store(grad_table + entry, tl.sum(tl.load(pairs, real, 0.0), 0))


def _slots(window: int) -> int:
    """A window's tokens, padded to the 16 that a tensor-core instruction takes."""
    return 16 * triton.cdiv(window * window, 16)


def _chunk_edges(slots: int, widest: int) -> tuple[int, ...]:
    """Cut `slots` columns into powers of two, the only sizes Triton has: 144 is 64 + 64 + 16."""
    edges = [0]
    while left := slots - edges[-1]:
        edges.append(edges[-1] + min(widest, 1 << (left.bit_length() - 1)))
    return tuple(edges)


def _tiling(name: str, qkv: Tensor, head_dim: int, slots: int) -> tuple[int, int, int, int]:
    """Rows, widest chunk, warps and pipeline stages: the largest tiles that fit in registers."""
    # With 16 rows the warps share the columns, so each holds far less.
    if qkv.dtype == torch.float32:
        return 16, 64, 8 if slots > 64 else 4, 2 if name == "keys" else 1
    if head_dim > 32:
        return 16, 64, 4, 2
    if slots == 16:
        return 16, 16, 1, 3
    # 64 rows on 4 warps is the shape of Hopper's own matrix instruction, which also takes its
    # operands from shared memory. "queries" holds the bias's gradient as well as the bias.
    roomy = slots <= 64 or (dispatch.generation(qkv.device) == 9 and name != "queries")
    return 64, 64 if roomy else 16, 4, 3


def _plan(
    name: str, qkv: Tensor, heads: int, window: int, shift: int
) -> tuple[int, int, dict[str, Any]]:
    """A pass's number of runs and of programs, and its arguments other than tensors."""
    batch, height, width, channels = qkv.shape
    head_dim, slots = channels // (3 * heads), _slots(window)
    rows, widest, warps, stages = _tiling(name, qkv, head_dim, slots)
    programs_per_run = heads * triton.cdiv(slots, rows)
    down, across, wrapped = height // window, width // window, int(shift > 0)
    run_length = triton.cdiv(batch * down * across * programs_per_run, _PROGRAMS)
    run_length = max(run_length, _SHORTEST_RUN)
    kinds = itertools.product((down - wrapped, wrapped), (across - wrapped, wrapped))
    runs = sum(triton.cdiv(batch * y * x, run_length) for y, x in kinds)
    settings = {
        "batch": batch,
        "height": height,
        "width": width,
        "shift": shift,
        "run_length": run_length,
        "PASS": name,
        "WINDOW": window,
        "HEADS": heads,
        "D": head_dim,
        "SLOTS": slots,
        "ROWS": rows,
        "EDGES": _chunk_edges(slots, widest),
        "num_warps": warps,
        "num_stages": stages,
    }
    return runs, runs * programs_per_run, settings


def supports(qkv: Tensor, head_dim: int, window: int) -> bool:
    _, height, width, channels = qkv.shape
    return (
        dispatch.generation(qkv.device) >= 8  # older tensor cores have neither bf16 nor TF32
        and qkv.dtype in dispatch.FLOAT_DTYPES
        and not (dispatch.INTERPRETED and qkv.dtype == torch.bfloat16)  # its bf16 dot is wrong
        and head_dim in (16, 32, 64)
        and window <= 12  # the bias of a larger one does not fit in registers
        and height * width * channels < 2**31
    )


def _empty_outputs(qkv: Tensor, table: Tensor, window: int, shift: int) -> tuple[Tensor, Tensor]:
    batch, height, width, channels = qkv.shape
    windows = (height // window) * (width // window)
    log_sums = qkv.new_empty(batch, windows, table.shape[1], _slots(window), dtype=torch.float32)
    return qkv.new_empty(batch, height, width, channels // 3), log_sums


def _empty_grads(qkv: Tensor, table: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return qkv.new_empty(qkv.shape), table.new_empty(table.shape)


@torch.library.custom_op("uvlp::window_attention", mutates_args=())
def attend(qkv: Tensor, table: Tensor, window: int, shift: int) -> tuple[Tensor, Tensor]:
    """The attention's output, and the softmax denominators that its backward needs."""
    out, log_sums = _empty_outputs(qkv, table, window, shift)
    tensors = qkv.contiguous(), table.contiguous(), out, log_sums, None, None, None, None
    _, programs, settings = _plan("forward", qkv, table.shape[1], window, shift)
    dispatch.launch(_attention_kernel, programs, *tensors, **settings)
    return out, log_sums


@torch.library.custom_op("uvlp::window_attention_backward", mutates_args=())
def _attend_backward(
    qkv: Tensor,
    table: Tensor,
    out: Tensor,
    log_sums: Tensor,
    grad_out: Tensor,
    window: int,
    shift: int,
) -> tuple[Tensor, Tensor]:
    grad_qkv, grad_table = _empty_grads(qkv, table)
    heads, slots = log_sums.shape[2:]
    tensors = [x.contiguous() for x in (qkv, table, out, log_sums, grad_out)]
    tensors += [grad_qkv, log_sums.new_empty(log_sums.shape)]

    runs, programs, settings = _plan("queries", qkv, heads, window, shift)
    grad_bias = log_sums.new_empty(runs, heads, slots, slots)
    dispatch.launch(_attention_kernel, programs, *tensors, grad_bias, **settings)
    _, programs, settings = _plan("keys", qkv, heads, window, shift)
    dispatch.launch(_attention_kernel, programs, *tensors, None, **settings)
    dispatch.launch(
        _table_gradient_kernel,
        table.numel(),
        grad_bias.sum(0),
        grad_table,
        WINDOW=window,
        HEADS=heads,
        SLOTS=slots,
        BLOCK=triton.next_power_of_2(slots),
        num_warps=1,
    )
    return grad_qkv, grad_table


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    qkv, table, *ctx.settings = inputs
    ctx.save_for_backward(qkv, table, *output)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad_out: Tensor, _: Tensor | None) -> tuple[Tensor | None, ...]:
    return *_attend_backward(*ctx.saved_tensors, grad_out, *ctx.settings), None, None


attend.register_fake(_empty_outputs)
attend.register_autograd(_backward, setup_context=_save)
_attend_backward.register_fake(_empty_grads)
