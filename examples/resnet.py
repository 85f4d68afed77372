"""ResNet-18 with published ImageNet weights: says what is in a picture.

    python examples/resnet.py cat.jpg

Needs `pip install huggingface_hub pillow`.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from hub import model_file

import treadle as torch
from treadle import nn
from treadle.nn import functional as F

RESNET18 = "timm/resnet18.a1_in1k"
#: The weights come without the names of ImageNet's classes. This model's configuration lists them.
CLASS_NAMES = "microsoft/resnet-50"


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Identity()
        if stride != 1:
            self.downsample = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x):
        change = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        return F.relu(self.downsample(x) + change)


class ResNet18(nn.Module):
    def __init__(self, classes: int = 1000):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = nn.Sequential(Block(64, 128, stride=2), Block(128, 128))
        self.layer3 = nn.Sequential(Block(128, 256, stride=2), Block(256, 256))
        self.layer4 = nn.Sequential(Block(256, 512, stride=2), Block(512, 512))
        self.fc = nn.Linear(512, classes)

    def forward(self, images):
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(images))), 3, stride=2, padding=1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean((2, 3)))


def load_resnet(model: str = RESNET18) -> ResNet18:
    weights = torch.load(model_file(model, "model.safetensors"))
    resnet = ResNet18(classes=len(weights["fc.bias"]))
    resnet.load_state_dict(weights)
    return resnet.eval()


def read_image(path: Path, recipe: dict) -> torch.Tensor:
    """The middle of a picture, scaled and normalised as the weights expect."""
    from PIL import Image, ImageOps

    side = recipe["input_size"][-1]
    with Image.open(path) as file:
        upright = ImageOps.exif_transpose(file).convert("RGB")
    square = ImageOps.fit(upright, (side, side), Image.Resampling.BICUBIC, bleed=(1 - recipe["crop_pct"]) / 2)
    pixels = torch.tensor(np.asarray(square)) / 255
    return ((pixels - torch.tensor(recipe["mean"])) / torch.tensor(recipe["std"])).permute(2, 0, 1)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pictures", type=Path, nargs="+")
    parser.add_argument("--model", default=RESNET18, help="a name on the Hub, or its folder")
    parser.add_argument("--names", help="a model whose config.json names the classes; none if --model is a folder")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args(argv)

    recipe = json.loads(model_file(arguments.model, "config.json").read_text())["pretrained_cfg"]
    namer = arguments.names or (None if Path(arguments.model).is_dir() else CLASS_NAMES)
    names = json.loads(model_file(namer, "config.json").read_text())["id2label"] if namer else {}
    resnet = load_resnet(arguments.model).to(arguments.device)
    for path in arguments.pictures:
        with torch.no_grad():
            chances, classes = resnet(read_image(path, recipe)[None].to(arguments.device))[0].softmax(0).topk(5)
        print(path)
        for chance, index in zip(chances.tolist(), classes.tolist()):
            print(f"  {chance:6.1%}  {names.get(str(index), f'class {index}')}")


if __name__ == "__main__":
    main()
