"""A pretrained ResNet-18 (He et al., 2016), small enough to lower many times on one page."""

import json
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

#: Trained on ImageNet by Ross Wightman, under the Apache 2.0 licence.
WEIGHTS = "timm/resnet18.a1_in1k"

_NAMES_OF_CLASSES = "microsoft/resnet-50"
_STATISTICS = ("running_mean", "running_var")
_EPSILON = 1e-5

Weights = dict[str, torch.Tensor]


class Block(nn.Module):
    def __init__(self, weights: Weights, name: str) -> None:
        super().__init__()
        shrinks = f"{name}.downsample.0.weight" in weights
        self.first = _convolution(weights, f"{name}.conv1", f"{name}.bn1", 1 + shrinks)
        self.second = _convolution(weights, f"{name}.conv2", f"{name}.bn2", 1)
        self.skip = (
            _convolution(weights, f"{name}.downsample.0", f"{name}.downsample.1", 2)
            if shrinks
            else nn.Identity()
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.second(torch.relu(self.first(x))) + self.skip(x))


class ResNet18(nn.Module):
    """From normalized images, ``[batch, 3, 224, 224]``, to a score for each of 1,000 classes."""

    def __init__(self) -> None:
        super().__init__()
        weights = load_file(hf_hub_download(WEIGHTS, "model.safetensors"))
        self.stem = _convolution(weights, "conv1", "bn1", 2)
        names = (f"layer{stage}.{block}" for stage in range(1, 5) for block in range(2))
        self.blocks = nn.Sequential(*(Block(weights, name) for name in names))
        self.head = nn.Linear(512, 1000)
        self.head.load_state_dict({k: weights[f"fc.{k}"] for k in ("weight", "bias")})
        self.eval().requires_grad_(False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        x = nn.functional.max_pool2d(torch.relu(self.stem(images)), 3, 2, 1)
        pooled = self.blocks(x).mean((-1, -2), keepdim=True)
        scores: torch.Tensor = self.head(pooled.flatten(1))
        return scores


def class_names() -> list[str]:
    """Name ImageNet's classes, in the order of the scores."""
    config = Path(hf_hub_download(_NAMES_OF_CLASSES, "config.json"))
    names = json.loads(config.read_bytes())["id2label"]
    return [names[str(number)].partition(",")[0] for number in range(len(names))]


def _convolution(weights: Weights, name: str, norm: str, stride: int) -> nn.Conv2d:
    """Fold the batch normalization that follows it into its weights."""
    kernel = weights[f"{name}.weight"]
    outputs, inputs, size, _ = kernel.shape
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2)
    mean, variance = (weights[f"{norm}.{key}"] for key in _STATISTICS)
    scale, shift = weights[f"{norm}.weight"], weights[f"{norm}.bias"]
    layer.weight, layer.bias = fuse_conv_bn_weights(
        kernel, None, mean, variance, _EPSILON, scale, shift
    )
    return layer
