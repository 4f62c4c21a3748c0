"""cinn.frontend: building programs and running them."""

from typing import NoReturn

from tensmith.compat.cinn._net_builder import NetBuilder
from tensmith.compat.cinn._passes import (
    get_default_graph_pass,
    get_default_opfusion_pass,
    get_default_program_pass,
)
from tensmith.compat.cinn._program import Instruction, Placeholder, Program, Variable
from tensmith.compat.cinn.common import Target
from tensmith.compat.cinn.framework import Scope, Tensor
from tensmith.errors import UnsupportedError

__all__ = [
    "Computation",
    "Instruction",
    "Interpreter",
    "NetBuilder",
    "PaddleModelConvertor",
    "Placeholder",
    "Program",
    "Variable",
    "get_default_graph_pass",
    "get_default_opfusion_pass",
    "get_default_program_pass",
]


def _load_saved_model(*arguments: object, **options: object) -> NoReturn:
    raise UnsupportedError(
        "tensmith does not offer loading Paddle's saved models; convert the model to ONNX, and "
        "open that with tensmith.Session"
    )


Interpreter = PaddleModelConvertor = _load_saved_model


class Computation:
    """A program for many runs. Its tensors are its inputs, and the results that nothing uses."""

    class CompileOptions:
        """Only the names in `passes` are checked. No option changes a result."""

        def __init__(self) -> None:
            self.use_decomposer = False
            self.do_prerun = True
            self.use_default_passes = True
            self.passes: list[str] = []

    def __init__(self, target: Target, program: Program, passes: list[str]) -> None:
        self._target, self._program, self._passes = target, program, passes
        self._results = program.results()
        self._scope = Scope()
        for variable in program.get_inputs() + self._results:
            self._scope.tensors[variable.id()] = variable.allocate()
        program.check(target, passes)

    @staticmethod
    def compile(
        target: Target, program: Program, options: CompileOptions | None = None
    ) -> "Computation":
        return Computation(target, program, list(options.passes) if options else [])

    @staticmethod
    def build_and_compile(
        target: Target, builder: NetBuilder, options: CompileOptions | None = None
    ) -> "Computation":
        return Computation.compile(target, builder.build(), options)

    compile_paddle_model = staticmethod(_load_saved_model)

    def get_tensor(self, id: str) -> Tensor:
        return self._scope.get_tensor(str(id))

    def get_all_tensor_names(self) -> list[str]:
        return self._scope.var_names()

    def execute(self) -> None:
        self._program.build_and_get_output(
            self._target, [], [], self._results, self._passes, self._scope
        )
