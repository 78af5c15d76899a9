"""`uvlp doctor`: tries each thing that a run needs, and says how to cure what fails.

Each check runs in a process of its own, as a broken library may crash or hang.
"""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psutil

SECONDS = 240


def _device() -> str:
    import torch

    from uvlp.config import ModelSettings
    from uvlp.hardware import default_device
    from uvlp.training.ds_config import find_file

    on_gpu = torch.cuda.is_available()
    if (
        not on_gpu
        and Path("/dev/nvidia0").exists()
        and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
    ):
        raise RuntimeError(f"there is an NVIDIA card, but torch {torch.__version__} cannot use it")
    device = default_device()
    torch.ones(2, 2, device=device).matmul(torch.ones(2, device=device)).cpu()
    found = (
        f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}"
        if on_gpu
        else f"no GPU, {len(os.sched_getaffinity(0))} CPU cores"
    )
    return f"{found}; `base` will use {find_file(None, device, ModelSettings()).stem}"


def _ffcv() -> str:
    import numpy as np

    from uvlp.data.made_up import made_up_data
    from uvlp.data.store import Store

    with tempfile.TemporaryDirectory() as scratch:
        store = Store(made_up_data(Path(scratch), 160, count=2)[0])
        (pixels,) = store.loader(2).batches([np.arange(2)])
    if not pixels.float().std() > 1:
        raise RuntimeError("it decoded blank pictures")
    return "writes and decodes JPEG samples"


def _kernels() -> str:
    import torch

    import uvlp_kernels
    from uvlp.hardware import default_device, is_fast

    if (device := default_device()).type == "cpu":
        return "not used without a GPU"
    dtype = torch.bfloat16 if is_fast("bf16", device) else torch.float16
    if wrong := uvlp_kernels.mismatches(device, dtype):
        raise RuntimeError(f"{', '.join(wrong)} failed, so runs would use torch's slower code")
    return "all match their references"


def _meet() -> str:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the launcher has named two cards; there may be one
    from uvlp.training.ranks import Ranks

    ranks = Ranks(SECONDS / 2)
    return f"{ranks.sum([1])[0]:.0f} ranks met on this node"


def _launcher() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "deepspeed.launcher.runner", "--hostfile=", "--num_gpus=2"]
    meeting = ["--master_addr=127.0.0.1", f"--master_port={port}", "--no_local_rank"]
    on_the_host = {"CUDA_VISIBLE_DEVICES": "", "DS_ACCELERATOR": "cpu"}
    found = _run([*launcher, *meeting, "--module", __spec__.name, "_meet"], on_the_host)
    return found + ("" if shutil.which("pdsh") else "; more nodes over ssh would need pdsh")


_CHECKS: dict[str, tuple[Callable[[], str], str]] = {
    "device": (
        _device,
        "install the torch build for your driver; nvidia-smi shows its CUDA version",
    ),
    "ffcv": (
        _ffcv,
        "install g++, pkg-config, libopencv-dev and libturbojpeg0-dev, then run "
        "`pip install --force-reinstall --no-deps --no-cache-dir ffcv`",
    ),
    "kernels": (
        _kernels,
        "Triton needs a C compiler, Python's headers, and torch's own version of it",
    ),
    "launcher": (_launcher, "reinstall deepspeed, and let programs listen on 127.0.0.1"),
}
_FOUND = "uvlp found: "


class Finding(NamedTuple):
    check: str
    text: str
    cure: str | None = None


def _run(command: list[str], environment: dict[str, str]) -> str:
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = psutil.Popen(command, env=os.environ | environment, errors="replace", **pipes)
    try:
        lines = process.communicate(timeout=SECONDS)[0].strip().splitlines()
    except subprocess.TimeoutExpired:
        for own in (*process.children(recursive=True), process):
            own.kill()
        raise RuntimeError(f"no answer in {SECONDS} s") from None
    found = [line.split(_FOUND)[1] for line in lines if _FOUND in line]
    if process.returncode or not found:
        raise RuntimeError(lines[-1] if lines else f"it ended with code {process.returncode}")
    return found[0]


def _finding(check: str) -> Finding:
    function, cure = _CHECKS[check]
    try:
        return Finding(check, _run([sys.executable, "-m", __name__, function.__name__], {}))
    except RuntimeError as error:
        return Finding(check, str(error), cure)


def findings() -> Iterator[Finding]:
    with ThreadPoolExecutor(2) as pool:
        yield from pool.map(_finding, _CHECKS)


if __name__ == "__main__":
    print(f"{_FOUND}{globals()[sys.argv[1]]()}\n", end="", flush=True)
