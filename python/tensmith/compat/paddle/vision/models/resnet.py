"""paddle.vision.models.resnet. The weights have Paddle's names, so its state dicts load."""

from collections.abc import Callable
from typing import Any

from tensmith import nn
from tensmith.errors import UnsupportedError
from tensmith.tensor import Tensor
from tensmith.tensor.operation import require

__all__ = [
    "ResNet",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
    "resnext50_32x4d",
    "resnext101_32x4d",
    "wide_resnet50_2",
    "wide_resnet101_2",
]

_BLOCK_COUNTS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}
_BLOCK_COUNTS[152] = 3, 8, 36, 3


def _convolution(
    inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1
) -> nn.Layer:
    return nn.Conv2D(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)


class BasicBlock(nn.Layer):
    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Layer | None = None,
        groups: int = 1,
        base_width: int = 64,
    ) -> None:
        super().__init__()
        self.conv1, self.bn1 = _convolution(inplanes, planes, 3, stride), nn.BatchNorm(planes)
        self.relu = nn.ReLU()
        self.conv2, self.bn2 = _convolution(planes, planes, 3), nn.BatchNorm(planes)
        self.downsample = downsample

    def forward(self, x: Tensor) -> Any:
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        return self.relu(y + (x if self.downsample is None else self.downsample(x)))


class BottleneckBlock(nn.Layer):
    expansion = 4

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Layer | None = None,
        groups: int = 1,
        base_width: int = 64,
    ) -> None:
        super().__init__()
        width, outputs = planes * base_width // 64 * groups, planes * self.expansion
        self.conv1, self.bn1 = _convolution(inplanes, width, 1), nn.BatchNorm(width)
        self.conv2, self.bn2 = _convolution(width, width, 3, stride, groups), nn.BatchNorm(width)
        self.conv3, self.bn3 = _convolution(width, outputs, 1), nn.BatchNorm(outputs)
        self.relu = nn.ReLU()
        self.downsample = downsample

    def forward(self, x: Tensor) -> Any:
        y = self.relu(self.bn1(self.conv1(x)))
        y = self.bn3(self.conv3(self.relu(self.bn2(self.conv2(y)))))
        return self.relu(y + (x if self.downsample is None else self.downsample(x)))


class ResNet(nn.Layer):
    """With `num_classes` of 0 or less, it gives the features."""

    def __init__(
        self,
        block: type[BasicBlock | BottleneckBlock],
        depth: int = 50,
        width: int = 64,
        num_classes: int = 1000,
        with_pool: bool = True,
        groups: int = 1,
    ) -> None:
        super().__init__()
        require(depth in _BLOCK_COUNTS, f"depth is {depth}; it must be in {list(_BLOCK_COUNTS)}")
        self.num_classes, self.with_pool = num_classes, with_pool
        self.conv1, self.bn1 = _convolution(3, 64, 7, 2), nn.BatchNorm(64)
        self.relu, self.maxpool = nn.ReLU(), nn.MaxPool2D(3, 2, 1)
        channels, stages = 64, []
        for stage, count in enumerate(_BLOCK_COUNTS[depth]):
            planes, blocks = 64 << stage, []
            for i in range(count):
                stride, outputs = 2 if stage and not i else 1, planes * block.expansion
                shortcut = None
                if stride > 1 or channels != outputs:
                    projection = _convolution(channels, outputs, 1, stride)
                    shortcut = nn.Sequential(projection, nn.BatchNorm(outputs))
                blocks.append(block(channels, planes, stride, shortcut, groups, width))
                channels = outputs
            stages.append(nn.Sequential(*blocks))
        self.layer1, self.layer2, self.layer3, self.layer4 = stages
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.fc = nn.Linear(channels, num_classes)

    def forward(self, x: Tensor) -> Any:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        if self.with_pool:
            x = self.avgpool(x)
        return self.fc(x.flatten(1)) if self.num_classes > 0 else x


def _variant(depth: int, **settings: Any) -> Callable[..., ResNet]:
    def make(pretrained: bool = False, **options: Any) -> ResNet:
        if pretrained:
            raise UnsupportedError("tensmith downloads no weights; load them with set_state_dict()")
        return ResNet(BasicBlock if depth < 50 else BottleneckBlock, depth, **settings | options)

    return make


resnet18, resnet34, resnet50, resnet101, resnet152 = map(_variant, (18, 34, 50, 101, 152))
resnext50_32x4d, resnext101_32x4d = (_variant(depth, groups=32, width=4) for depth in (50, 101))
wide_resnet50_2, wide_resnet101_2 = (_variant(depth, width=128) for depth in (50, 101))
