"""paddle.vision.models."""

from tensmith.compat.paddle.vision.models.resnet import *  # noqa: F403
