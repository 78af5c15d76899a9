"""An export in other people's tools."""

import shutil

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
import transformers

import uvlp
from tests.model.stock import vision_outputs
from uvlp import folders
from uvlp.cli.main import main
from uvlp.config import ModelSettings
from uvlp.errors import UserError
from uvlp.model.exporting import export
from uvlp.model.saving import shape_of


@pytest.fixture
def exported(finished_run, tmp_path):
    export(finished_run, tmp_path / "model")
    return tmp_path / "model"


def test_the_encoders_load_in_timm_and_transformers_and_compute_the_same(exported):
    ours = uvlp.from_pretrained(exported)
    vision = timm.create_model(f"local-dir:{exported}/vision", pretrained=True).eval()
    pixels = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8)
    assert torch.allclose(*vision_outputs(ours.model, vision, pixels), atol=1e-5)
    tokenizer, bert = (
        kind.from_pretrained(exported, subfolder="fusion")
        for kind in (transformers.AutoTokenizer, transformers.AutoModel)
    )
    theirs = bert(**tokenizer("A red zebra", return_tensors="pt")).last_hidden_state[0].detach()
    assert np.allclose(ours.embed(text="A red zebra").tokens, theirs, atol=1e-5)
    card = huggingface_hub.ModelCard.load(exported / "README.md")
    assert card.data.library_name == "uvlp" and "step 20 of" in card.text


def test_an_edited_card_is_neither_damage_nor_overwritten(exported, finished_run):
    export(finished_run, exported)
    (exported / "README.md").write_text("Trained on my photos.")
    main(["verify", str(exported)])
    with pytest.raises(UserError, match="has been edited"):
        export(finished_run, exported)
    assert (exported / "README.md").read_text() == "Trained on my photos."


@pytest.mark.parametrize(
    ("given", "saved"),
    [("/home/me/bert", "bert"), ("../me/bert", "bert"), ("lab/bert-2.1", "lab/bert-2.1")],
)
def test_a_saved_model_names_no_private_path(given, saved):
    assert shape_of(ModelSettings(fusion=given))["fusion"] == saved


def test_one_changed_byte_of_the_weights_is_found(exported, tmp_path, monkeypatch):
    manifest = folders.read_manifest(exported, "export")
    monkeypatch.setattr(folders, "BLOCK_BYTES", 16)  # as few of its bytes as of a large model's
    folders.seal(exported, "export", manifest.facts, folders.checksums(exported, [*manifest.files]))
    content = bytearray((exported / "model.safetensors").read_bytes())
    content[-100] ^= 1
    (exported / "model.safetensors").write_bytes(content)
    for read in (uvlp.load, lambda model: export(model, tmp_path / "copy")):
        with pytest.raises(UserError, match="does not match its checksum"):
            read(exported)


def test_a_hub_name_is_found_in_the_hubs_cache(exported, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    repository, commit = tmp_path / "models--lab--scenes", "a" * 40
    shutil.copytree(exported, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    assert uvlp.from_pretrained("lab/scenes").fingerprint == uvlp.load(exported).fingerprint
    with pytest.raises(UserError, match="the hub did not give it"):
        uvlp.from_pretrained("lab/absent")
