import gzip
import json
import time

import pytest
import torch
from PIL import Image
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from tests.support import Ranks
from uvlp.data.stream import Stream, Turn
from uvlp.profiling.phases import PHASES
from uvlp.profiling.work import flop_count


def profile(data, out, *flags, ranks=1, before=None, made_up=False):
    command = ["profile", *data.command(out, "--steps", 2, "--json", *flags)[1:]]
    if made_up:
        del command[2:6]
    output = Ranks(command, ranks, before).succeed()
    return json.loads(output.splitlines()[-1])


def test_with_no_data_it_reports_every_phase_and_writes_a_trace_and_a_plot(data, tmp_path):
    report = profile(data, tmp_path / "out", "--find-micro-batch", made_up=True)
    assert report["made_up_data"]
    assert report["largest_micro_batch"] == 8
    assert report["run_seconds"] == pytest.approx(20 * 8 / report["samples_per_s"])
    spent = {
        (column, phase)
        for column, times in report["phases"].items()
        for phase in times
        if times[phase]
    }
    assert {
        ("image", "vision"),
        ("text", "fusion"),
        ("text", "backward"),
        ("update", "optimizer"),
    } <= spent
    assert ("text", "vision") not in spent
    events = json.loads(gzip.decompress((tmp_path / "out/trace.json.gz").read_bytes()))[
        "traceEvents"
    ]
    assert set(PHASES) <= {event.get("name") for event in events}
    assert Image.open(report["plot"]).width > 500


def test_too_little_memory_is_reported_without_trying(data, tmp_path):
    assert (
        profile(data, tmp_path / "out", "--find-micro-batch", "--memory-gib", 0.01)[
            "largest_micro_batch"
        ]
        == 0
    )


def starve_the_second_rank(rank):
    from uvlp.data.stream import Uploader

    upload = Uploader.__call__
    Uploader.__call__ = lambda *given: (time.sleep(0.5 * rank), upload(*given))[1]


def test_a_planted_slow_rank_is_named(data, tmp_path):
    report = profile(data, tmp_path / "out", "--steps", 1, ranks=2, before=starve_the_second_rank)
    assert (report["slowest_rank"], report["bottleneck"]) == (1, "communication")
    assert "wait for rank 1" in report["advice"]


def test_the_flop_count_is_torchs_own_less_the_padding(data, monkeypatch):
    monkeypatch.setattr("uvlp.data.sequences.ALIGNMENT", 1)
    monkeypatch.setattr(
        torch.compiler, "is_compiling", lambda: True
    )  # for unfused window attention
    job = data.job(objectives={"mtp": False}, data={"expressions": 1})
    stream = Stream(job, job.data.store.loader(1), torch.device("cpu"))
    batches = list(
        stream.micro_batches([Turn(kind, torch.arange(1).numpy()) for kind in ("text", "image")])
    )
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        for batch in batches:
            job(batch)
    assert flop_count(job, job.model, batches) == 3 * counter.get_total_flops()
