"""The GPT and ResNet examples. The published weights come from the Hugging Face Hub, or from its cache."""

import importlib
import re
from pathlib import Path

import numpy as np
import pytest

import treadle


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    return importlib.import_module


def published(model, name):
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download(model, name)
    except hub.errors.LocalEntryNotFoundError:
        pytest.skip(f"the Hugging Face Hub cannot be reached, and {model} is not in its cache")


def test_a_small_gpt_learns_a_text(example, tmp_path, capsys, device):
    sentence = "the treadle turns the wheel, and the wheel drives the needle. "
    text, model = tmp_path / "text.txt", str(tmp_path / "small.safetensors")
    text.write_text(sentence * 20)
    options = ["--steps=400", "--width=32", "--layers=1", "--batch=8", "--lr=0.01", "--device", device]
    example("gpt").main(["train", str(text), "--out", model, *options])
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", capsys.readouterr().out)]
    assert losses[0] > 5 and losses[-1] < 0.3
    example("gpt").main(["continue", sentence[:20], "--model", model, "--temperature=0", "--tokens=42"])
    assert capsys.readouterr().out == sentence + "\n"


def test_gpt2_continues_a_prompt(example, capsys, device):
    pytest.importorskip("tokenizers", "1")
    gpt = example("gpt")
    published(gpt.GPT2, "model.safetensors")
    gpt.main(["continue", "Monday, Tuesday, Wednesday,", "--temperature=0", "--tokens=3", "--device", device])
    assert capsys.readouterr().out == "Monday, Tuesday, Wednesday, Thursday, Friday\n"


def test_resnet_names_a_picture(example, tmp_path, capsys, device):
    resnet = example("resnet")
    published(resnet.RESNET18, "model.safetensors")
    from PIL import Image, ImageDraw

    picture = Image.new("RGB", (320, 240), "white")
    draw = ImageDraw.Draw(picture)
    draw.ellipse((60, 20, 260, 220), outline="black", width=8)
    for angle in np.arange(12) * np.pi / 6:
        draw.line([(160 + r * np.sin(angle), 120 + r * np.cos(angle)) for r in (72, 88)], "black", 4)
    draw.line([(115, 90), (160, 120), (215, 75)], "black", 5)
    picture.save(tmp_path / "drawing.png")
    resnet.main([str(tmp_path / "drawing.png"), "--device", device])
    assert "clock" in capsys.readouterr().out.splitlines()[1]
    folder = Path(published(resnet.RESNET18, "model.safetensors")).parent
    resnet.main([str(tmp_path / "drawing.png"), "--model", str(folder)])
    assert re.search(r"class (409|892)$", capsys.readouterr().out.splitlines()[1])  # an analog clock, a wall clock


@pytest.mark.peer
def test_gpt2_gives_pytorchs_logits(example):
    import torch
    from safetensors.torch import load_file
    from torch.nn import functional as F

    gpt = example("gpt")
    weights = load_file(published(gpt.GPT2, "model.safetensors"))
    tokens = np.random.default_rng(0).integers(50257, size=(2, 24))

    def norm(x, name):
        return F.layer_norm(x, [768], weights[f"{name}.weight"], weights[f"{name}.bias"])

    def affine(x, name):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x = weights["wte.weight"][tokens] + weights["wpe.weight"][:24]
    for block in (f"h.{layer}" for layer in range(12)):
        q, k, v = affine(norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn").unflatten(2, (3, 12, 64)).unbind(2)
        scores = torch.einsum("bqhd,bkhd->bhqk", q, k) / 8 + torch.full((24, 24), -torch.inf).triu(1)
        x = x + affine(torch.einsum("bhqk,bkhd->bqhd", scores.softmax(3), v).flatten(2), f"{block}.attn.c_proj")
        hidden = F.gelu(affine(norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc"), approximate="tanh")
        x = x + affine(hidden, f"{block}.mlp.c_proj")
    expected = norm(x, "ln_f") @ weights["wte.weight"].T

    with treadle.no_grad():
        np.testing.assert_allclose(gpt.load_gpt2()(treadle.tensor(tokens)).numpy(), expected, rtol=0, atol=1e-3)


@pytest.mark.peer
def test_resnet_gives_pytorchs_logits(example):
    import torch
    from safetensors.torch import load_file
    from torch.nn import functional as F

    resnet = example("resnet")
    weights = load_file(published(resnet.RESNET18, "model.safetensors"))
    images = np.random.default_rng(0).standard_normal((2, 3, 224, 224), np.float32)

    def convolve(x, convolution, norm, stride=1):
        kernel = weights[f"{convolution}.weight"]
        statistics = (weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(F.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2), *statistics)

    x = F.max_pool2d(convolve(torch.tensor(images), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        halves = f"{block}.downsample.0.weight" in weights
        inner = convolve(x, f"{block}.conv1", f"{block}.bn1", 1 + halves).relu()
        shortcut = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x
        x = (shortcut + convolve(inner, f"{block}.conv2", f"{block}.bn2")).relu()
    expected = F.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])

    with treadle.no_grad():
        np.testing.assert_allclose(resnet.load_resnet()(treadle.tensor(images)).numpy(), expected, rtol=0, atol=1e-3)
