"""Which network interface a rank uses to reach the others.

Left alone, gloo listens where the host's name points, which on Debian and Ubuntu is 127.0.1.1.
"""

import os
import socket
from pathlib import Path

import psutil


def ranks_on_this_node() -> int:
    """As DeepSpeed's launcher or torchrun tells it. Slurm gives each rank its own cores."""
    return int(os.environ.get("LOCAL_SIZE") or os.environ.get("LOCAL_WORLD_SIZE") or 1)


def _towards(host: str) -> str | None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            probe.connect((host, 9))  # only looks the route up: UDP sends nothing until asked
        except OSError:
            return None
        own = probe.getsockname()[0]
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, found in interfaces if own in {one.address for one in found}), None)


def interface() -> str | None:
    """The loopback for a run on one node, and otherwise the way to the first rank."""
    if ranks_on_this_node() == int(os.environ.get("WORLD_SIZE", 1)):
        return "lo"
    name = _towards(os.environ.get("MASTER_ADDR", ""))
    if name != "lo":
        return name
    routes = (line.split() for line in Path("/proc/net/route").read_text().splitlines())
    return next((name for name, target, *_ in routes if target == "00000000"), "lo")  # the default
