import json
from types import SimpleNamespace

import pytest
import timm
import torch
import yaml
from safetensors.torch import save_file

from tests.support import MICRO, Ranks


def save_backbone(folder, seed):
    """A very small ResNet, as a timm name."""
    torch.manual_seed(seed)
    arguments = {"channels": [8, 8, 8, 16], "stem_width": 8}
    folder.mkdir()
    network = timm.create_model("resnet10t", **arguments)
    save_file(network.state_dict(), folder / "model.safetensors")
    config = {"architecture": "resnet10t", "model_args": arguments}
    (folder / "config.json").write_text(
        json.dumps(config | {"pretrained_cfg": network.pretrained_cfg})
    )
    return f"local-dir:{folder}"


@pytest.fixture(scope="session")
def regions(data, tmp_path_factory):
    """Features of the scenes and of NLVR2's pictures, and the scenes' from another backbone."""
    out, commands = tmp_path_factory.mktemp("regions"), []
    own, other = (save_backbone(out / f"backbone{seed}", seed) for seed in (0, 1))
    sources = {"store": (own, data.scenes), "other": (other, data.scenes)}
    for name, (backbone, folder) in (sources | {"nlvr2": (own, data.scenes / "nlvr2")}).items():
        flags = ["--features", "--backbone", backbone, "--backbone-size", 64]
        file = out / f"{name}.jsonl"
        pictures = folder / "images" if name in sources else folder
        commands += [
            ["detect", pictures, "--boxes", folder / "boxes.jsonl", *flags, "--out", file],
            ["prepare", "images", "--boxes", file, "--regions", 3, "--out", out / name],
        ]
    commands += [["dictionary", "--images", out / "store", "--words", 8, "--out", out / "words"]]
    Ranks(commands).succeed()
    recipe = MICRO | {"extends": "wfh-tiny", "train": MICRO["train"] | {"steps": 6}}
    (out / "wfh.yaml").write_text(yaml.safe_dump(recipe))
    return SimpleNamespace(folder=out, store=out / "store", recipe=out / "wfh.yaml")
