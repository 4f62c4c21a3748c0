"""paddle.vision."""

from tensmith.compat.paddle.vision import models as models
from tensmith.compat.paddle.vision.models import *  # noqa: F403
