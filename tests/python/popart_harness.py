"""What the tests of tensmith.compat.popart share."""

import numpy as np

from tensmith.compat import popart

GRADIENT = popart.reservedGradientPrefix()


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def options_with(**fields):
    options = popart.SessionOptions()
    for name, value in fields.items():
        setattr(options, name, value)
    return options


def open_session(model, anchors, loss=None, optimizer=None, batches=1, **fields):
    """A session that is ready to run, and that trains if it has a loss."""
    model = model.getModelProto() if isinstance(model, popart.Builder) else model
    flow, device = popart.DataFlow(batches, anchors), popart.DeviceManager().createCpuDevice()
    options = options_with(**fields)
    if loss is None:
        session = popart.InferenceSession(model, flow, device, userOptions=options)
    else:
        optimizer = optimizer or popart.ConstSGD(0.1)
        session = popart.TrainingSession(model, flow, loss, optimizer, device, userOptions=options)
    session.prepareDevice()
    session.weightsFromHost()
    return session


def step(session, inputs=None):
    anchors = session.initAnchorArrays()
    session.run(popart.PyStepIO(inputs or {}, anchors))
    return anchors


def read_weight(session, name):
    info = session.getInfo(name)
    array = np.empty(info.shape(), info.data_type_lcase())
    session.weightsToHost()
    session.readWeights(popart.PyWeightsIO({name: array}))
    return array


def slopes(function, arrays, index):
    """The gradient of a scalar function of float64 arrays, by central differences."""
    x, result = arrays[index], np.zeros(arrays[index].shape)
    for place in np.ndindex(x.shape):
        values = []
        for nudge in 1e-6, -1e-6:
            moved = x.copy()
            moved[place] += nudge
            values.append(function(*arrays[:index], moved, *arrays[index + 1 :]))
        result[place] = (values[0] - values[1]) / 2e-6
    return result
