"""Nodes as namespaces: each has its own network, host name and process ids, and no way out."""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support import wait_until

UNSHARE = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
ADDRESSES = {"node0": "10.77.0.1", "node1": "10.77.0.2"}


class Node:
    def __init__(self, name, folder):
        self.name, self.folder, self.log = name, folder, folder / f"{name}.log"
        # The shell stays as process 1, which must collect orphans.
        self._holder = subprocess.Popen([*UNSHARE, "bash", "-c", "sleep 3600 & wait"])
        wait_until(lambda: len(psutil.Process(self._holder.pid).children(recursive=True)) == 2)
        self.pid = psutil.Process(self._holder.pid).children()[0].pid
        self.shell(f"hostname {name}; mount --bind {name}.hosts /etc/hosts; ip link set lo up")

    def _entered(self, command):
        return [
            "nsenter",
            f"--target={self.pid}",
            "--all",
            f"--wdns={self.folder}",
            *map(str, command),
        ]

    def shell(self, script):
        return subprocess.check_output(self._entered(["bash", "-ec", script]), text=True)

    def start(self, *command, **environment):
        with self.log.open("a") as log:
            return subprocess.Popen(
                self._entered(command),
                env=os.environ | environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def processes(self, word):
        """The node's live processes with this word in their command line, oldest first."""
        own, found = Path(f"/proc/{self.pid}/ns/pid").readlink(), []
        for process in psutil.process_iter(["cmdline"]):
            with suppress(OSError):
                is_own = Path(f"/proc/{process.pid}/ns/pid").readlink() == own
                if is_own and word in " ".join(process.info["cmdline"] or ()):
                    found.append(process)
        return sorted(found, key=psutil.Process.create_time)

    def remove(self):
        self._holder.kill()  # takes every process of the namespace with it
        self._holder.wait()


@pytest.fixture
def nodes(tmp_path, monkeypatch):
    monkeypatch.delenv("GLOO_SOCKET_IFNAME")
    if not shutil.which("ip") or subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("needs root and iproute2, to make namespaces")
    lines = [f"{address} {name}\n" for name, address in ADDRESSES.items()]
    (tmp_path / "node0.hosts").write_text("".join(["127.0.0.1 localhost\n", *lines]))
    # As Debian writes it: the node's own name leads to the loopback.
    (tmp_path / "node1.hosts").write_text(f"127.0.0.1 localhost\n127.0.1.1 node1\n{lines[0]}")
    (tmp_path / "hostfile").write_text("node0 slots=2\nnode1 slots=2\n")
    first, second = made = [Node(name, tmp_path) for name in ADDRESSES]
    try:
        wire = f"ip link add wire netns {first.pid} type veth peer name wire netns {second.pid}"
        subprocess.run(wire.split(), check=True)
        for node in made:
            node.shell(f"ip address add {ADDRESSES[node.name]}/24 dev wire; ip link set wire up")
        yield made
    finally:
        for node in made:
            node.remove()
