"""Every fast path against the stock modules: outputs and gradients."""

import huggingface_hub
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close
from transformers import BertConfig, BertForMaskedLM

from tests.model.stock import ours_over_copies, packed, vision_outputs, word_logits
from uvlp.config import ModelSettings, load_recipe
from uvlp.data.sequences import Text
from uvlp.data.stream import Plan, Stream
from uvlp.data.tokens import new_vocabulary
from uvlp.errors import UserError
from uvlp.model import layers
from uvlp.model.building import pretrained_bert
from uvlp.model.vision import stock_encoder

SENTENCES = ["a dog", "the larger sheep on the left of an unspellable barn", "two cats sleep"]
VOCABULARY = new_vocabulary([], SENTENCES[:1], 50)
SWIN = {"vision": "swin_tiny_patch4_window7_224", "image_size": 112, "vision_depths": (2, 2, 1)}
VIT = {"vision": "vit_tiny_patch16_224", "image_size": 48, "vision_depths": (2,)}


def build(shape, **changes):
    torch.manual_seed(0)
    settings = ModelSettings(**{"vision_width": 32, "dropout": 0} | shape | changes)
    sizes = {
        "hidden_size": 64,
        "num_attention_heads": 2,
        "num_hidden_layers": 3,
        "intermediate_size": 96,
    }
    vision = stock_encoder(settings, pretrained=False).eval()
    text = BertForMaskedLM(BertConfig(vocab_size=VOCABULARY.size, **sizes)).eval()
    for weight in [*vision.parameters(), *text.parameters()]:
        weight.data += 0.1 * torch.randn_like(weight)  # biases and tables start at or near 0
    return ours_over_copies(settings, vision, text, VOCABULARY), vision, text


def assert_same(ours, theirs, our_module, their_module):
    assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    direction = torch.randn_like(theirs)
    ours.backward(direction)
    theirs.backward(direction)
    own = dict(our_module.named_parameters())
    used = {
        name: weight for name, weight in their_module.named_parameters() if weight.grad is not None
    }
    assert len(used) > 10
    for name, weight in used.items():
        gradient = torch.zeros_like(weight) if name.endswith("key.bias") else own[name].grad
        assert_close(gradient, weight.grad, atol=1e-4 * (1 + weight.grad.abs().max()), rtol=0)


def pictures(count, size):
    return torch.randint(256, (count, size, size, 3), dtype=torch.uint8)


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("shape", [SWIN, VIT], ids=["swin", "vit"])
def test_the_vision_encoder_is_timms(shape, recompute):
    model, stock, _ = build(shape, recompute=recompute)
    outputs = vision_outputs(model.train(), stock, pictures(2, shape["image_size"]))
    assert_same(*outputs, model.vision.timm, stock)
    assert_close(model.vision.timm.state_dict(), stock.state_dict(), atol=0, rtol=0)


def test_text_alone_is_read_as_transformers_reads_it():
    model, _, stock = build(SWIN)
    assert_same(*word_logits(model, stock, SENTENCES), model, stock)


def test_packed_tags_and_expressions_equal_one_stock_pass_each():
    model, _, stock = build(SWIN, piece_order=False)
    torch.nn.init.normal_(model.modality)
    patches, boxes = torch.randn(2, 49, 64), torch.rand(5, 4)
    texts = [
        Text([2, 9, 4, 11, 3], [2, 3], boxes.tolist(), [0, 0, 0, 1, 0]),
        Text([2, 7, 3], None),
        Text([2, *range(6, 20), 3], None),
    ]
    images, theirs, embeddings = [1, 1, 0], [], stock.bert.embeddings
    for text, image in zip(texts, images, strict=True):
        ids = torch.tensor([text.ids])
        tokens = embeddings(input_ids=ids)
        if text.boxes:
            words = embeddings.word_embeddings(ids) + embeddings.token_type_embeddings.weight[0]
            tokens = embeddings.LayerNorm(words + model.tag_location(2 * boxes - 1))
        joined = torch.cat(
            [tokens + model.modality[0], patches[image, None] + model.modality[1]], 1
        )
        hidden = stock.bert.encoder(joined).last_hidden_state[0]
        theirs.append(hidden[text.read] if text.read else hidden[len(text.ids) :])
    assert_same(model(packed(texts, images, 49), patches), torch.cat(theirs), model, stock)


def test_dropout_is_unbiased_and_off_in_evaluation():
    model, stock, _ = build(SWIN | {"vision_depths": (2,), "image_size": 28}, dropout=0.25)
    seen, block = [], model.vision.blocks[1]
    block.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[1]))
    model.train().see(pictures(2000, 28)[:, :4, :4])
    assert seen[0].unique().tolist() == pytest.approx([0, 1 / 0.75])
    assert seen[0].mean().item() == pytest.approx(1, abs=0.03)
    assert_close(*vision_outputs(model.eval(), stock, pictures(2, 28)), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("scales", [[[2, 0, 2], [0, 2, 2]], [[0, 0, 0], [2, 2, 2]]])
def test_skipping_dropped_paths_equals_timms_scaling_them(scales):
    model, stock, _ = build(SWIN)
    ours, theirs = model.vision.timm.layers[0].blocks[1], stock.layers[0].blocks[1]
    scales, x = torch.tensor(scales).view(2, 3, 1, 1, 1).float(), torch.randn(3, 28, 28, 32)
    theirs.drop_path1.forward = lambda branch: branch * scales[0]
    theirs.drop_path2.forward = lambda branch: branch * scales[1, :, 0]
    assert_same(ours(x, scales), theirs(x), ours, theirs)


def test_compiled_blocks_agree_and_are_not_compiled_again_as_lengths_vary(data, monkeypatch):
    monkeypatch.setattr(layers, "_WORTHWHILE_WEIGHTS", 0)
    torch._dynamo.reset()
    eager, compiled, compiler = data.job(), data.job(), CompileCounterWithBackend("aot_eager")
    compiled.model.compile_blocks(backend=compiler, fullgraph=True)
    plan = Plan.of(data.recipe(train={"micro_batch": 4}).train, ["text", "image"], 0, 1)
    stream, counts = Stream(eager, eager.data.store.loader(4), torch.device("cpu")), []
    for step in range(1, 9):
        for batch in stream.micro_batches(plan.training(step)):
            for job in (eager, compiled):
                sum(score.loss for score in job(batch).values()).backward()
        counts.append(compiler.frame_count)
    assert counts == [5] * 8  # three Swin blocks, a fusion layer, and the last fusion layer
    for ours, theirs in zip(compiled.parameters(), eager.parameters(), strict=True):
        assert_close(ours.grad, theirs.grad, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"vision": "resnet18"}, "resnet18 is not one of"),
        ({"vision": "swinv2_tiny_window8_256"}, "is not one of"),
        ({"vision": "hf-hub:timm/swin_tiny_patch4_window7_224"}, "is not one of"),
        ({"image_size": 96}, "do not tile"),
    ],
)
def test_other_encoders_are_refused_by_name(changes, message):
    with pytest.raises(UserError, match=message):
        build(SWIN, **changes)


def test_a_name_with_no_weight_tag_still_starts_from_timms_weights(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match=r"cannot load --model\.vision vit_tiny"):
        stock_encoder(ModelSettings(vision="vit_tiny_patch16_224"), pretrained=True)


def test_a_bert_whose_weights_do_not_all_load_is_an_error(tmp_path):
    stock = build(SWIN)[2]
    stock.save_pretrained(tmp_path)
    (tmp_path / "vocab.txt").write_text(
        "\n".join(map(VOCABULARY.tokenizer.id_to_token, range(VOCABULARY.size)))
    )
    assert pretrained_bert(str(tmp_path), print)[1].sentence("a dog") == VOCABULARY.sentence(
        "a dog"
    )
    stock.config.num_hidden_layers += 1
    stock.config.save_pretrained(tmp_path)
    with pytest.raises(UserError, match="lacks 16 of BERT's weights"):
        pretrained_bert(str(tmp_path), print)


@pytest.mark.pretrained
@pytest.mark.parametrize("recipe", ["small", "base"])
@torch.no_grad()
def test_before_training_a_recipes_encoders_match_the_published_ones(recipe):
    settings = load_recipe(recipe).model
    vision, (text, vocabulary) = (
        stock_encoder(settings, True).eval(),
        pretrained_bert(settings.fusion, print),
    )
    model = ours_over_copies(settings, vision, text, vocabulary).eval()
    for ours, theirs in (
        vision_outputs(model, vision, pictures(1, settings.image_size)),
        word_logits(model, text, SENTENCES),
    ):
        print(f"{recipe}: largest difference {(ours - theirs).abs().max():.1e}")
        assert_close(ours, theirs, atol=1e-3, rtol=1e-3)
