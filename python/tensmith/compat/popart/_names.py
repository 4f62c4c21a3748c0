"""The prefixes of the tensors that a session adds to a model."""

GRADIENT = "Gradient___"
UPDATED = "UpdatedVar___"
ACCUM = "Accum___"
ACCL = "Accl___"
ACCL1 = "Accl1___"
ACCL2 = "Accl2___"
ACCL3 = "Accl3___"
STEP = "Step___"
LOSS_SCALING = "lossScaling_"
RANDOM_SEED = "randomSeed___"
SCALED_RATE = "scaledLearningRate0___default___"
DECAY_FACTOR = "weightDecayScaleFactor0___default___"

# modelToHost() saves these as initializers, so a model may have them.
STATE = (ACCUM, ACCL, ACCL1, ACCL2, ACCL3, STEP)
RESERVED = (GRADIENT, UPDATED, *STATE, LOSS_SCALING, RANDOM_SEED)


def reservedGradientPrefix() -> str:
    return GRADIENT


def reservedUpdatedVarPrefix() -> str:
    return UPDATED


def reservedAccumPrefix() -> str:
    return ACCUM


def reservedAcclPrefix() -> str:
    return ACCL


def reservedAccl1Prefix() -> str:
    return ACCL1


def reservedAccl2Prefix() -> str:
    return ACCL2


def reservedAccl3Prefix() -> str:
    return ACCL3


def reservedStepPrefix() -> str:
    return STEP


def reservedLossScalingPrefix() -> str:
    return LOSS_SCALING


def reservedRandomSeedPrefix() -> str:
    return RANDOM_SEED


def reservedDefaultScaledLearningRate0Prefix() -> str:
    return SCALED_RATE


def reservedDefaultWeightDecayScaleFactor0Prefix() -> str:
    return DECAY_FACTOR
