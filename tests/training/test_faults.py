"""What a run does when something is damaged, full, taken or not finite."""

import os
import resource
import shutil
import signal
import threading
import time
from fractions import Fraction

import numpy as np
import psutil
import pytest
import torch

from tests.support import Data, Ranks, largest_difference, metrics, wait_until, weights
from uvlp import folders
from uvlp.data.corpus import prepare_text
from uvlp.data.preparation import prepare_images
from uvlp.errors import UserError
from uvlp.runs import Run
from uvlp.training import lock

SHARD = "zero/zero_pp_rank_0_mp_rank_00_optim_states.pt"


@pytest.fixture(scope="module")
def saved_twice(data, tmp_path_factory):
    run = tmp_path_factory.mktemp("saved") / "run"
    Ranks(data.command(run, "--checkpoint.every", 5, "--train.stop-at", 10)).succeed()
    return run


@pytest.fixture
def run(saved_twice, tmp_path):
    return Run(shutil.copytree(saved_twice, tmp_path / "run"))


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def alter(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [cut, alter, os.remove])
def test_a_damaged_shard_is_named_and_the_previous_checkpoint_used(data, run, finished_run, damage):
    damage(run.checkpoint(10) / SHARD)
    output = Ranks(data.command(run.folder, "--checkpoint.every", 5)).succeed()
    assert str(run.checkpoint(10) / SHARD) in output
    assert "Resuming from step 5" in output
    assert largest_difference(weights(run.folder), weights(finished_run)) == 0


def test_with_no_whole_checkpoint_left_it_is_an_error_every_time(data, run):
    for step in (5, 10):
        cut(run.checkpoint(step) / SHARD)
    for _ in range(2):
        assert "no whole checkpoint left" in Ranks(data.command(run.folder)).fail()
    shutil.rmtree(run.checkpoints)
    assert "no whole checkpoint left" in Ranks(data.command(run.folder)).fail()
    assert len(metrics(run.folder)) == 10


def fill_the_second_ranks_disk(rank):
    from uvlp.training.checkpoints import Checkpoints

    save = Checkpoints.save

    def save_with_no_room(*given):
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        save(*given)

    if rank == 1:
        Checkpoints.save = save_with_no_room


def test_a_full_disk_leaves_the_last_checkpoint_whole(data, run):
    command = data.command(run.folder, "--checkpoint.keep", 1)
    output = Ranks(command, 2, before=fill_the_second_ranks_disk).fail()
    assert "cannot save step 20" in output
    assert "rank 1" in output
    assert sorted(run.checkpoints.iterdir()) == [run.checkpoint(5), run.checkpoint(10)]
    folders.open_sealed(run.checkpoint(10), "checkpoint", whole=True)


@pytest.mark.parametrize("config", ["zero1_fp32", "zero2"])
def test_a_foreign_pickled_class_is_refused_when_loading_and_when_converting(data, run, config):
    folder = run.checkpoint(10)
    shard = torch.load(folder / SHARD, weights_only=False)
    torch.save(shard | {"guest": Fraction(1, 2)}, folder / SHARD)
    facts = folders.read_manifest(folder, "checkpoint").facts
    (folder / folders.MANIFEST).unlink()
    folders.seal(folder, "checkpoint", facts)
    assert "pickled class" in Ranks(data.command(run.folder, config=config)).fail()


def test_changed_settings_or_data_are_refused_with_the_difference(data, run, tmp_path):
    (tmp_path / "other.txt").write_text("Some other sentence.")
    prepare_text([tmp_path / "other.txt"], tmp_path / "text")
    other = Data(data.scenes, data.images, tmp_path / "text", data.recipe_file)
    before = run.recipe_file.read_text()
    output = Ranks(
        other.command(run.folder, "--train.batch", 16, "--model.fusion-layers", 3)
    ).fail()
    assert "train.batch was 8, is now 16" in output
    assert "model.fusion_layers was 2, is now 3" in output
    assert "--text was" in output
    assert run.recipe_file.read_text() == before


def test_a_run_from_before_a_setting_existed_resumes(data, run):
    state = run.state()
    del state.identity["objectives"]["mapping"], state.identity["task"]
    run.write_state(state)
    commands = [data.command(run.folder, "--train.stop-at", 11), ["verify", run.folder]]
    output = Ranks(commands).succeed()
    assert "Resuming" in output
    assert output.count("checkpoint are whole") == len(run.saved_steps()) > 1


def test_a_folder_that_is_not_a_run_is_left_alone(data, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    assert "is not a uvlp run" in Ranks(data.command(tmp_path)).fail()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_rank_with_other_settings_is_named(data, tmp_path):
    output = Ranks(lambda rank: data.command(tmp_path / "run", "--train.seed", rank), 2).fail()
    assert "rank 1 differs from rank 0: train.seed is 1, not 0" in output


def be_impatient(rank):
    lock.SILENCE_SECONDS = 0.5


def test_a_rank_that_cannot_see_the_run_folder_is_named(data, tmp_path):
    output = Ranks(lambda rank: data.command(tmp_path / f"disk{rank}"), 2, be_impatient).fail()
    assert "rank 1" in output
    assert "shared disk" in output


def test_two_live_runs_cannot_share_a_folder(data, tmp_path):
    command = data.command(tmp_path / "run", "--train.steps", 10_000)
    first = Ranks(command)
    try:
        wait_until(lambda: metrics(tmp_path / "run"))
        assert f"process {first.processes[0].pid}" in Ranks(command).fail()
        assert first.processes[0].is_alive()
    finally:
        first.kill()


def test_another_nodes_lock_blocks_only_while_it_beats(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.05)
    monkeypatch.setattr(lock, "SILENCE_SECONDS", 2)
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(lock.socket, "gethostname", lambda: "other-node")
        theirs = lock.RunLock(tmp_path / "lock")
    with pytest.raises(UserError, match="in use by other-node"):
        lock.RunLock(tmp_path / "lock")
    theirs._released.set()  # that node freezes, with its file lock still held
    time.sleep(0.2)
    ours = lock.RunLock(tmp_path / "lock")
    with pytest.raises(UserError, match="taken over"):
        theirs.check()
    theirs.release()
    ours.check()
    ours.release()


def save_slowly(rank):
    from uvlp.training import checkpoints, ranks

    def shorten_timeout_and_save(self, *given, save=checkpoints.Checkpoints.save):
        self.ranks.sum([0])
        self.ranks._timeout = ranks.timedelta(seconds=5)
        self.ranks.apply_timeout()
        save(self, *given)

    save_model = checkpoints.save_model
    checkpoints.save_model = lambda *given: (time.sleep(8), save_model(*given))
    checkpoints.Checkpoints.save = shorten_timeout_and_save


def test_slow_work_on_one_rank_does_not_trip_the_others_timeout(data, tmp_path):
    Ranks(data.command(tmp_path / "run", "--train.steps", 1), 2, save_slowly).succeed()
    assert Run(tmp_path / "run").saved_steps() == [1]


def poison(steps):
    from uvlp.objectives.rem import ReferringExpressionMatching as Rem
    from uvlp.training.trainer import Trainer

    score, update = Rem.score, Trainer.update

    def poisoned_update(self, given):
        factor = torch.nan if given.step in steps else 1
        Rem.score = lambda *inputs: (real := score(*inputs))._replace(loss=real.loss * factor)
        update(self, given)

    Trainer.update = poisoned_update


def poison_step_3(rank):
    poison({3} if rank == 1 else ())


def poison_from_step_3(rank):
    poison(range(3, 100) if rank == 1 else ())


@pytest.mark.parametrize("config", ["zero1", "zero1_fp32", "zero2", "zero2_offload", "zero3"])
def test_a_loss_that_is_not_finite_never_reaches_the_weights(data, tmp_path, config):
    run = tmp_path / "run"
    command = data.command(run, "--train.steps", 4, "--checkpoint.every", 1, config=config)
    Ranks(command, 2, poison_step_3).succeed()
    assert largest_difference(weights(f"{run}@2"), weights(f"{run}@3")) == 0
    assert 0 < largest_difference(weights(f"{run}@3"), weights(run)) < 0.1
    assert metrics(run)[-1]["skipped_updates"] == 1
    assert "NaN" not in (run / "metrics.jsonl").read_text()


def test_if_it_persists_the_run_stops_and_names_the_step_and_samples(data, tmp_path):
    output = Ranks(data.command(tmp_path / "run"), 2, poison_from_step_3).fail()
    assert "not finite in steps 3 to 12" in output
    job = data.job()
    assert job.data.store[job.payload_ids(np.array([11 * 8 + 4]))[0]].image in output


def break_the_second_ranks_loader(rank):
    from uvlp.objectives.pretraining import Pretraining

    draw = Pretraining.draw

    def draw_or_fail(self, turn):
        if rank == 1 and turn.positions[0] > 20:
            raise OSError("the disk went away")
        return draw(self, turn)

    Pretraining.draw = draw_or_fail


def test_an_exception_in_one_loader_ends_every_rank_with_its_cause(data, tmp_path):
    ranks = Ranks(data.command(tmp_path / "run"), 2, break_the_second_ranks_loader)
    ranks.fail()
    assert all("rank 1: the disk went away" in output for output in ranks.outputs)


def plant_a_bug_in_the_loader(rank):
    from uvlp.objectives.pretraining import Pretraining

    Pretraining.draw = lambda *given: 1 / 0


def test_a_bug_in_the_loader_ends_the_run_and_does_not_hang(data, tmp_path):
    ranks = Ranks(data.command(tmp_path / "run"), before=plant_a_bug_in_the_loader)
    assert ranks.wait(90) == [1]
    assert "ZeroDivisionError" in ranks.outputs[0]


def test_metrics_torn_by_a_crash_do_not_block_a_resume(data, run):
    with run.metrics_file.open("ab") as file:
        file.write(b'\0\0\0\xff": 1}\n{"step": 12, "lo')
    Ranks(data.command(run.folder, "--train.stop-at", 11)).succeed()
    assert [line["step"] for line in metrics(run.folder)] == list(range(1, 12))


def break_triton_on_the_second_rank(rank):
    import uvlp_kernels

    uvlp_kernels.mismatches = lambda *given: ["rem_loss"] * rank
    uvlp_kernels.use_reference = lambda forced: print("reference:", forced)


def test_a_kernel_that_is_wrong_on_one_rank_is_dropped_by_all(data, tmp_path):
    ranks = Ranks(
        data.command(tmp_path / "run", "--train.steps", 1), 2, break_triton_on_the_second_rank
    )
    assert "rem_loss failed on rank 1" in ranks.succeed()
    assert all("reference: True" in output for output in ranks.outputs)


def test_when_a_rank_is_killed_the_other_ends_and_no_worker_is_left(data, tmp_path):
    ranks = Ranks(data.command(tmp_path / "run", "--train.steps=10000", "--data.workers=1"), 2)
    wait_until(lambda: metrics(tmp_path / "run"))
    workers = [child for rank in ranks.processes for child in psutil.Process(rank.pid).children()]
    ranks.processes[1].kill()
    assert ranks.wait(60) == [1, -signal.SIGKILL]
    assert "lost touch with another rank" in ranks.outputs[0]
    assert len(workers) == 2
    wait_until(lambda: not any(w.is_running() and w.status() != "zombie" for w in workers), 30)


def report_usage(rank):
    from uvlp.data import beton
    from uvlp.training.trainer import Trainer

    beton._BATCHES_A_PASS = 3  # so that FFCV's thread is replaced often
    measure = Trainer.metrics

    def with_usage(self, step):
        processes = [psutil.Process(), *psutil.Process().children()]
        memory = sum(process.memory_info().rss for process in processes)
        return measure(self, step) | {"memory": memory, "threads": threading.active_count()}

    Trainer.metrics = with_usage


def test_memory_and_threads_stay_flat_over_200_epochs(data, tmp_path):
    few = (data.scenes / "boxes.jsonl").read_text().splitlines()[:8]
    (tmp_path / "boxes.jsonl").write_text("\n".join(few))
    prepare_images([data.scenes / "images"], tmp_path / "boxes.jsonl", tmp_path / "images", size=32)
    short = Data(data.scenes, tmp_path / "images", data.text, data.recipe_file)
    flags = ["--train.epochs", 220, "--train.micro-batch", 8, "--log.every", 20]
    Ranks(short.command(tmp_path / "run", *flags), before=report_usage).succeed()
    early, *_, late, _ = metrics(tmp_path / "run")[1:]
    assert (early["step"], late["step"]) == (20, 200)
    assert late["memory"] - early["memory"] < 20 << 20
    assert late["threads"] <= early["threads"] + 1
