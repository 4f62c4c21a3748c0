"""SessionOptions and the settings around it. Only the first few fields change a result."""

from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from tensmith.compat import MissingNameError
from tensmith.compat.popart import _enums as enums
from tensmith.compat.popart._errors import require_type


class _Fields:
    """A misspelt option must not pass for one that was set."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in getattr(self, "__dataclass_fields__", ()):
            self.__getattr__(name)
        if isinstance(getattr(type(self), name, None), Real):  # A flag, a number or a choice.
            require_type(name, value, Real, np.bool_)
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        raise MissingNameError(f"tensmith does not offer popart.{type(self).__name__}.{name}")


@dataclass
class CommGroup(_Fields):
    type: enums.CommGroupType = enums.CommGroupType.All
    replicaGroupSize: int = 0


@dataclass
class VariableSettings(_Fields):
    sharedVariableDomain: CommGroup = field(default_factory=CommGroup)
    retrievalMode: enums.VariableRetrievalMode = enums.VariableRetrievalMode.OnePerGroup

    def is_shared(self) -> bool:
        """Whether it asks for one weight that all replicas have, which is read once."""
        return (
            isinstance(self.sharedVariableDomain, CommGroup)
            and self.sharedVariableDomain.type == enums.CommGroupType.All
            and self.retrievalMode == enums.VariableRetrievalMode.OnePerGroup
        )


class InputSettings:
    """InputSettings([tileSet[, exchangeStrategy]]) or InputSettings(replicatedStreamMode)."""

    def __init__(
        self,
        tileSet: enums.TileSet | enums.ReplicatedStreamMode = enums.TileSet.Compute,
        exchangeStrategy: enums.ExchangeStrategy = enums.ExchangeStrategy.JustInTime,
        replicatedStreamMode: enums.ReplicatedStreamMode = enums.ReplicatedStreamMode.Replicate,
    ) -> None:
        if isinstance(tileSet, enums.ReplicatedStreamMode):
            replicatedStreamMode = tileSet
            tileSet = enums.TileSet.Compute
        self._tiles, self._strategy, self._mode = tileSet, exchangeStrategy, replicatedStreamMode

    def tileSet(self) -> enums.TileSet:
        return self._tiles

    def exchangeStrategy(self) -> enums.ExchangeStrategy:
        return self._strategy

    def replicatedStreamMode(self) -> enums.ReplicatedStreamMode:
        return self._mode


@dataclass(init=False)
class TensorLocation(_Fields):
    storage: enums.TensorStorage = enums.TensorStorage.OnChip
    loadTileSet: enums.TileSet = enums.TileSet.Compute
    storageTileSet: enums.TileSet = enums.TileSet.Compute
    replicatedTensorSharding: enums.ReplicatedTensorSharding = enums.ReplicatedTensorSharding.Off
    shardingDomain: CommGroup = field(default_factory=CommGroup)

    def __init__(self, *parts: object, **named: object) -> None:
        """PopART has many overloads, so each part goes to the first free field of its type."""
        self.shardingDomain = CommGroup()
        free = list(self.__dataclass_fields__)
        for part in parts:
            fitting = [name for name in free if type(getattr(self, name)) is type(part)]
            if not fitting:
                raise TypeError(f"TensorLocation has no place for {part!r}")
            free.remove(fitting[0])
            named[fitting[0]] = part
        for name, part in named.items():
            setattr(self, name, part)

    def serialize(self) -> list[int]:
        places = self.storage, self.loadTileSet, self.storageTileSet, self.replicatedTensorSharding
        return list(map(int, places))


@dataclass
class TensorLocationSettings(_Fields):
    location: TensorLocation = field(default_factory=TensorLocation)
    minElementsForOffChip: int = 2
    minElementsForReplicatedTensorSharding: int = 8192


@dataclass
class ExecutionPhaseSettings(_Fields):
    phases: int = 1
    stages: int = 2
    weightIOSchedule: enums.ExecutionPhaseIOSchedule = enums.ExecutionPhaseIOSchedule.Preload
    activationIOSchedule: enums.ExecutionPhaseIOSchedule = enums.ExecutionPhaseIOSchedule.Preload
    optimizerStateIOSchedule: enums.ExecutionPhaseIOSchedule = (
        enums.ExecutionPhaseIOSchedule.OnDemand
    )
    accumulatorIOSchedule: enums.ExecutionPhaseIOSchedule = enums.ExecutionPhaseIOSchedule.Preload
    schedule: enums.ExecutionPhaseSchedule = enums.ExecutionPhaseSchedule.Interleaving


@dataclass
class BatchSerializationSettings(_Fields):
    factor: int = 0
    concatOnVirtualGraphChange: bool = True
    concatOnExecutionPhaseChange: bool = True
    concatOnPipelineStageChange: bool = True
    transformContext: int = enums.BatchSerializationTransformContext.Forward
    method: int = enums.BatchSerializationMethod.UnrollDynamic
    batchSchedule: int = enums.BatchSerializationBatchSchedule.Isomorphic


@dataclass
class AccumulateOuterFragmentSettings(_Fields):
    schedule: int = enums.AccumulateOuterFragmentSchedule.Serial
    excludedVirtualGraphs: list[int] = field(default_factory=list)


@dataclass
class AutodiffSettings(_Fields):
    stitchStrategy: int = enums.AutodiffStitchStrategy.RecomputeAllNonInputs


@dataclass
class ReplicatedCollectivesSettings(_Fields):
    prepareScheduleForMergingCollectives: bool = False
    mergeAllReduceCollectives: bool = False
    mergeReduceScatterCollectives: bool = False
    mergeAllGatherCollectives: bool = False


@dataclass
class ExperimentalSettings(_Fields):
    customTransformApplierSettings: dict[str, list[str]] = field(default_factory=dict)
    createHostTransferableTensorWithOffset: bool = False


@dataclass
class AutomaticLossScalingSettings(_Fields):
    enabled: bool = False
    toTrackTensors: list[str] | None = None
    binEdgeLocation: float = 0.0625
    thresholdUpperCountProportion: float = 1e-7
    updatePeriod: int = 1
    gradientTensorTrackingMethod: enums.GradientTensorTrackingMethod = (
        enums.GradientTensorTrackingMethod.AllNonViewChangingGradientTensors
    )


@dataclass
class SessionOptions(_Fields):
    # Honoured.
    enableReplicatedGraphs: bool = False
    replicatedGraphCount: int = 1
    enableGradientAccumulation: bool = False
    accumulationFactor: int = 1
    accumulationAndReplicationReductionType: enums.ReductionType = enums.ReductionType.Sum
    constantWeights: bool = True
    syntheticDataMode: enums.SyntheticDataMode = enums.SyntheticDataMode.Off
    automaticLossScalingSettings: AutomaticLossScalingSettings = field(
        default_factory=AutomaticLossScalingSettings
    )
    groupNormStridedChannelGrouping: bool = False

    # Refused unless they are left as they are.
    enableDistributedReplicatedGraphs: bool = False
    globalReplicationFactor: int = 1
    globalReplicaOffset: int = 0

    # Placement.
    virtualGraphMode: enums.VirtualGraphMode = enums.VirtualGraphMode.Off
    virtualGraphSplitRatios: list[float] = field(default_factory=list)
    enablePipelining: bool = False
    createImplicitPipeliningFwdOnlyProgram: bool = False
    executionPhaseSettings: ExecutionPhaseSettings = field(default_factory=ExecutionPhaseSettings)
    batchSerializationSettings: BatchSerializationSettings = field(
        default_factory=BatchSerializationSettings
    )
    accumulateOuterFragmentSettings: AccumulateOuterFragmentSettings = field(
        default_factory=AccumulateOuterFragmentSettings
    )
    replicatedCollectivesSettings: ReplicatedCollectivesSettings = field(
        default_factory=ReplicatedCollectivesSettings
    )
    numIOTiles: int = 0
    activationTensorLocationSettings: TensorLocationSettings = field(
        default_factory=TensorLocationSettings
    )
    weightTensorLocationSettings: TensorLocationSettings = field(
        default_factory=TensorLocationSettings
    )
    optimizerStateTensorLocationSettings: TensorLocationSettings = field(
        default_factory=TensorLocationSettings
    )
    accumulatorTensorLocationSettings: TensorLocationSettings = field(
        default_factory=TensorLocationSettings
    )
    tensorLocationSettingsOverride: dict[str, TensorLocation] = field(default_factory=dict)

    # Compilation.
    enableOutlining: bool = True
    outlineThreshold: float = 1.0
    outlineSequenceBreakCost: float = 10000.0
    enableOutliningCopyCostPruning: bool = True
    autoRecomputation: enums.RecomputationType = enums.RecomputationType.NoRecompute
    explicitRecomputation: bool = False
    useHostCopyOps: bool = False
    enableExplicitMainLoops: bool = False
    aliasZeroCopy: bool = False
    subgraphCopyingStrategy: int = enums.SubgraphCopyingStrategy.OnEnterAndExit
    mergeVarUpdate: enums.MergeVarUpdateType = enums.MergeVarUpdateType.Off
    mergeVarUpdateMemThreshold: int = 1000000
    looseThresholdAtPeak: int = 8000
    delayVarUpdates: bool = True
    scheduleNonWeightUpdateGradientConsumersEarly: bool = False
    decomposeGradSum: bool = False
    autodiffSettings: AutodiffSettings = field(default_factory=AutodiffSettings)
    experimentalSettings: ExperimentalSettings = field(default_factory=ExperimentalSettings)
    enableFullyConnectedPass: bool = True
    enableSerializedMatmuls: bool = True
    enableConstantFoldingOfMultipleConsumers: bool = True
    enableInplaceAmbiguityChecking: bool = False
    enableSupportedDataTypeCasting: bool = True
    enableMergeExchange: bool = True
    enableEngineCaching: bool = False
    enableVariablesCaching: bool = True
    cachePath: str = "session_cache"
    compileEngine: bool = True
    compilationProgressTotal: int = 100
    timeLimitScheduler: float = 1e9
    swapLimitScheduler: int = 10**9
    kahnTieBreaker: str = "greedy"
    transitiveClosureOptimizationThreshold: int = 100000
    strictOpVersions: bool = True
    engineOptions: dict[str, str] = field(default_factory=dict)
    reportOptions: dict[str, str] = field(default_factory=dict)
    convolutionOptions: dict[str, str] = field(default_factory=dict)
    matmulOptions: dict[str, str] = field(default_factory=dict)
    lstmOptions: dict[str, str] = field(default_factory=dict)
    gclOptions: dict[str, str] = field(default_factory=dict)

    # Streams and debugging.
    enablePrefetchDatastreams: bool = True
    defaultBufferingDepth: int = 1
    defaultPrefetchBufferingDepth: int = 1
    bufferingDepthMap: dict[str, int] = field(default_factory=dict)
    prefetchBufferingDepthMap: dict[str, int] = field(default_factory=dict)
    rearrangeAnchorsOnHost: bool = True
    rearrangeStreamsOnHost: bool = False
    groupHostSync: bool = False
    disableGradAccumulationTensorStreams: bool = False
    disableOptimizerStateTensorStreams: bool = False
    updatableNamedBuffers: list[str] = field(default_factory=list)
    enableLoadAndOffloadRNGState: bool = False
    opxAliasChecking: bool = False
    opxModifyChecking: bool = False
    logDir: str = ""
    dotChecks: set[str] = field(default_factory=set)
    dotOpNames: bool = False
    firstDotOp: int = 0
    finalDotOp: int = 10000
    separateCallOpPdfs: bool = True
    exportPoplarComputationGraph: bool = False
    exportPoplarVertexGraph: bool = False
    instrumentWithHardwareCycleCounter: bool = False
    hardwareInstrumentations: set[enums.Instrumentation] = field(default_factory=set)
    enableFloatingPointChecks: bool = False

    # Rounding.
    meanAccumulationAndReplicationReductionStrategy: int = enums.MeanReductionStrategy.Post
    enableStochasticRounding: bool = False
    partialsTypeMatMuls: str = ""
    enableStableNorm: bool = False
    enableNonStableSoftmax: bool = False
    ensureFp32LossScaleTensor: bool = False

    def enableExplicitIR(self, enable: bool) -> None:
        self.useHostCopyOps = self.enableExplicitMainLoops = self.explicitRecomputation = enable

    def getGlobalReplicationFactor(self) -> int:
        return self.replicatedGraphCount if self.enableReplicatedGraphs else 1

    def getAccumulationFactor(self) -> int:
        return self.accumulationFactor if self.enableGradientAccumulation else 1
