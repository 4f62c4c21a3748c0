"""PopART's enumerations. Programs pass them where integers are wanted too."""

from enum import IntEnum


class _Choice(IntEnum):
    def __str__(self) -> str:
        return f"{type(self).__name__}.{self.name}"


class DataType(_Choice):
    UINT8, INT8, FLOAT8_143, FLOAT8_152, UINT16, INT16, INT32, INT64, UINT32, UINT64 = range(10)
    BOOL, FLOAT, FLOAT16, BFLOAT16, DOUBLE, COMPLEX64, COMPLEX128, STRING, UNDEFINED = range(10, 19)


class ReductionType(_Choice):
    Sum, Mean, NoReduction = range(3)


class ScatterReduction(_Choice):
    Sum, Max, Min, Mul, NoReduction = range(5)


class InitType(_Choice):
    NoInit, Zero = range(2)


class AnchorReturnTypeId(_Choice):
    Final, EveryN, All, Sum = range(4)


class ReplicatedStreamMode(_Choice):
    Broadcast, Replicate = range(2)


class SyntheticDataMode(_Choice):
    Off, Zeros, RandomNormal, RandomUniform = range(4)


class SGDAccumulatorAndMomentum(_Choice):
    Combined, Separate = range(2)


class AdamMode(_Choice):
    Adam, AdamNoBias, AdaMax, Lamb, LambNoBias = range(5)


class AdaptiveMode(_Choice):
    AdaGrad, RMSProp, CenteredRMSProp, AdaDelta = range(4)


class WeightDecayMode(_Choice):
    Decay, L2Regularization = range(2)


class GradientTensorTrackingMethod(_Choice):
    AllNonViewChangingGradientTensors, ConvAndMatmulGradients = range(2)
    GradientsOfUserSpecifiedTensors = 2


class CommGroupType(_Choice):
    All, Consecutive, Orthogonal, Ungrouped = range(4)


class VariableRetrievalMode(_Choice):
    OnePerGroup, AllReduceReplicas, AllReplicas = range(3)


class PatternsLevel(_Choice):
    NoPatterns, Minimal, Default, All = range(4)


class IrSerializationFormat(_Choice):
    JSON = 0


# What follows says where and when an IPU does its work, and changes no result.


class DeviceType(_Choice):
    IpuModel, Cpu, Ipu, OfflineIpu, Sim = range(5)


class SyncPattern(_Choice):
    Full, SinglePipeline, ReplicaAndLadder = range(3)


class DeviceConnectionType(_Choice):
    Always, OnDemand, Never = range(3)


class DeviceSelectionCriterion(_Choice):
    First, Random = range(2)


class VirtualGraphMode(_Choice):
    Off, Manual, Auto, ExecutionPhases = range(4)


class RecomputationType(_Choice):
    NoRecompute, Standard, NormOnly, Pipeline, RecomputeAll = range(5)


class RecomputeType(_Choice):
    Undefined, Checkpoint, Recompute, Recomputed = range(4)


class MeanReductionStrategy(_Choice):
    Running, Post = range(2)


class MergeVarUpdateType(_Choice):
    Off, All, AutoLoose, AutoTight = range(4)


class SubgraphCopyingStrategy(_Choice):
    OnEnterAndExit, JustInTime = range(2)


class AutodiffStitchStrategy(_Choice):
    RecomputeMinimal, RecomputeAllNonInputs, AddFwdOutputs, SafeAddFwdOutputs = range(4)


class Instrumentation(_Choice):
    Outer, Inner = range(2)


class TileSet(_Choice):
    Compute, IO = range(2)


class ExchangeStrategy(_Choice):
    JustInTime, OverlapInnerLoop, OverlapLoops, OverlapStep = range(4)


class TensorStorage(_Choice):
    OnChip, OffChip = range(2)


class ReplicatedTensorSharding(_Choice):
    Off, On = range(2)


class ExecutionPhaseSchedule(_Choice):
    Interleaving, Batch, BatchClusteredIO = range(3)


class ExecutionPhaseIOSchedule(_Choice):
    Preload, OnDemand = range(2)


class AccumulateOuterFragmentSchedule(_Choice):
    Scheduler, Serial, OverlapCycleOptimized, OverlapMemoryOptimized = range(4)


class BatchSerializationMethod(_Choice):
    UnrollDynamic, UnrollStatic, Loop = range(3)


class BatchSerializationTransformContext(_Choice):
    Forward, Backward = range(2)
    Fwd, Bwd = range(2)


class BatchSerializationBatchSchedule(_Choice):
    Scheduler, Isomorphic, OverlapOnIo, OverlapOnCompute = range(4)
