"""The names of CINN's passes. tensmith always runs its own, so a name is only checked."""

from collections.abc import Iterable

from tensmith.errors import ArgumentError

_DEFAULT_PROGRAM = """
    ExpandZeroDim AutoCast Decomposer RemoveIdentity CastCollapsing TransposeCollapsing
    TransposeFoldingInput GemmRewriter TransposeFoldingOutput AutoBroadcast FillConstantRewriter
    DeadCodeEliminate"""
_DEFAULT_FUSION = "OpFusionPass FusionMergePass"
_DEFAULT_GRAPH = f"ConstantFolding TransToCustomCallPass {_DEFAULT_FUSION} SingleGroupOptimizePass"
_OTHERS = """
    FillConstantFolding InferShape ConstPropagate DCE CommonSubexpressionEliminationPass DotMerger
    DenseMergePass AlterLayout ReduceSplit OpFusion BuildNonFusedGroupsPass
    CheckFusionAccuracyPass"""


def get_default_program_pass() -> list[str]:
    return _DEFAULT_PROGRAM.split()


def get_default_graph_pass() -> list[str]:
    return _DEFAULT_GRAPH.split()


def get_default_opfusion_pass() -> list[str]:
    return _DEFAULT_FUSION.split()


def check_passes(names: Iterable[str]) -> None:
    known = f"{_DEFAULT_PROGRAM} {_DEFAULT_GRAPH} {_OTHERS}".split()
    for name in names:
        if name not in known:
            raise ArgumentError(f'there is no pass "{name}"; there are {", ".join(sorted(known))}')
