"""Optimizers, with torch.optim's names, defaults and formulas.

>>> trainer = tensmith.Trainer("model.onnx", "loss", optim.AdamW(lr=1e-4))
>>> optimizer = optim.SGD(layer.parameters(), lr=0.1)  # Then backward(), and optimizer.step().
"""

from tensmith.optim import lr_scheduler
from tensmith.optim.algorithms import SGD, Adadelta, Adagrad, Adam, Adamax, AdamW, Lamb, RMSprop
from tensmith.optim.optimizer import Optimizer

# As the papers spell them.
AdaDelta, AdaGrad, AdaMax, RMSProp = Adadelta, Adagrad, Adamax, RMSprop

__all__ = [
    "SGD",
    "AdaDelta",
    "AdaGrad",
    "AdaMax",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Lamb",
    "Optimizer",
    "RMSProp",
    "RMSprop",
    "lr_scheduler",
]
