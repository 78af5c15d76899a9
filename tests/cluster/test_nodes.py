"""Two nodes of two ranks under the real launchers. `make test-cluster` adds ssh and Slurm."""

import os
import shutil
import signal
import time

import pytest

from tests.support import largest_difference, metrics, wait_until, weights
from tests.training.test_pretrain import BIN, SCRIPT
from tests.training.test_zero import FP32_TOLERANCE
from uvlp.runs import Run

TIMEOUT = 45  # also covers the ranks' meeting, on a machine that is busy with other tests
ENDS_WITHIN = TIMEOUT + 60
DEEPSPEED = [BIN / "deepspeed", "--hostfile", "hostfile", "--master_addr", "node0"]


def command(data, run):
    return [SCRIPT, *data.command(run, "--checkpoint.every", 1, "--ranks.timeout", TIMEOUT)]


def wait_for_a_new_checkpoint(run, launchers, nodes):
    before = Run(run).saved_steps()
    wait_until(
        lambda: Run(run).saved_steps() != before or any(p.poll() is not None for p in launchers),
        400,
    )
    assert Run(run).saved_steps() != before, [node.log.read_text() for node in nodes]


def wait_until_all_have_ended(nodes, fault):
    start = time.monotonic()
    wait_until(lambda: not any(node.processes(str(SCRIPT)) for node in nodes), ENDS_WITHIN)
    print(f"{fault}: every process had ended after {time.monotonic() - start:.0f} s")


def assert_finished_as_on_one_node(run, plain):
    assert largest_difference(weights(run), plain.weights) < FP32_TOLERANCE
    assert [line["step"] for line in metrics(run)] == list(range(1, 21))


def test_a_killed_rank_and_a_cut_link_end_everything_and_the_run_resumes(
    data, plain, nodes, tmp_path
):
    run = tmp_path / "run"

    def launch():
        return [
            node.start(*DEEPSPEED, "--no_ssh", "--node_rank", number, *command(data, run))
            for number, node in enumerate(nodes)
        ]

    faults = {
        "killed rank": lambda: nodes[1].processes("--local_rank=1")[0].kill(),
        "cut link": lambda: nodes[1].shell("ip link set wire down"),
    }
    for name, fault in faults.items():
        launchers = launch()
        wait_for_a_new_checkpoint(run, launchers, nodes)
        fault()
        wait_until_all_have_ended(nodes, name)
        assert 0 not in [launcher.wait() for launcher in launchers]
    nodes[1].shell("ip link set wire up")
    assert [launcher.wait(400) for launcher in launch()] == [0, 0], nodes[0].log.read_text()
    assert_finished_as_on_one_node(run, plain)


@pytest.mark.cluster
def test_over_ssh_no_rank_outlives_the_launcher_and_the_run_resumes(data, plain, nodes, tmp_path):
    run, head = tmp_path / "run", nodes[0]
    head.shell("ssh-keygen -q -N '' -t ed25519 -f key; mkdir bin")
    (tmp_path / "ssh_config").write_text(
        f"IdentityFile {tmp_path}/key\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n"
    )
    (tmp_path / "bin/ssh").write_text(
        f'#!/bin/sh\nexec {shutil.which("ssh")} -F {tmp_path}/ssh_config "$@"\n'
    )
    (tmp_path / "bin/ssh").chmod(0o755)
    (tmp_path / ".deepspeed_env").write_text("OMP_NUM_THREADS=1\n")
    options = f"-h {tmp_path}/key -o AuthorizedKeysFile={tmp_path}/key.pub -o StrictModes=no"
    for node in nodes:
        node.shell(
            f"mount -t tmpfs none /run; mkdir /run/sshd; /usr/sbin/sshd -f /dev/null {options}"
        )

    def launch():
        return head.start(
            *DEEPSPEED, *command(data, run), PATH=f"{tmp_path}/bin:{os.environ['PATH']}"
        )

    faults = {
        "SIGTERM to deepspeed": lambda: head.processes("bin/deepspeed")[0].send_signal(
            signal.SIGTERM
        ),
        "ssh connections lost": lambda: [
            session.kill() for node in nodes for session in node.processes("@notty")
        ],
    }
    for name, fault in faults.items():
        launcher = launch()
        wait_for_a_new_checkpoint(run, [launcher], nodes)
        fault()
        wait_until_all_have_ended(nodes, name)
        assert launcher.wait() != 0
        assert Run(run).saved_steps()[-1] == metrics(run)[-1]["step"] < 20
    assert launch().wait(400) == 0, head.log.read_text()
    assert_finished_as_on_one_node(run, plain)


TEMPLATE = SCRIPT.with_name("slurm.sbatch")
SLURM = """
ClusterName=test
SlurmctldHost=node0
SlurmUser=root
AuthType=auth/munge
AuthInfo=cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
NodeName=node0 CPUs=2
PartitionName=all Nodes=node0 Default=YES State=UP
"""


@pytest.mark.cluster
def test_the_slurm_template_saves_before_the_limit_and_requeues(data, nodes, tmp_path):
    run, node, output = tmp_path / "run", nodes[0], tmp_path / "slurm-1.out"
    (tmp_path / "slurm.conf").write_text(SLURM.format(folder=tmp_path))
    with_slurm = f"export SLURM_CONF={tmp_path}/slurm.conf PATH={BIN}:$PATH;"
    node.shell(
        f"{with_slurm} mount -t tmpfs none /run; mkdir /run/munge state spool;"
        "mungekey -k munge.key;"
        f"munged --force --key-file {tmp_path}/munge.key --log-file {tmp_path}/munge.log"
        f" --seed-file {tmp_path}/munge.seed; slurmctld -L {tmp_path}/control.log;"
        f"slurmd -L {tmp_path}/node.log"
    )
    wait_until(lambda: "idle" in node.shell(f"{with_slurm} sinfo || true"))
    arguments = " ".join(data.command(run, "--train.steps", 100_000))
    # With a limit of 7 minutes, the template's own warning comes after one to two.
    node.shell(f"{with_slurm} sbatch --ntasks 2 --time 7 {TEMPLATE} {arguments}")
    wait_until(lambda: output.exists() and "Resuming from step" in output.read_text(), 400)
    (saved,) = Run(run).saved_steps()
    assert f"Saved and stopped at step {saved:,}" in output.read_text()
    wait_until(lambda: metrics(run)[-1]["step"] > saved)
    node.shell(f"{with_slurm} scancel 1")
    wait_until(lambda: not node.shell(f"{with_slurm} squeue -h"), 90)  # cancelled, it stays so
    assert [line["step"] for line in metrics(run)] == list(range(1, Run(run).saved_steps()[-1] + 1))
