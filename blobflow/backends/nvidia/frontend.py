"""Builds and runs graphs with nvidia-cudnn-frontend, and hides how its versions differ.

Up to 1.23 `cudnn.pygraph` is a compiled class. By 1.35 it is a Python layer over that class, which
triples the host time of a launch. The compiled class is the same in both, so it is used directly.
"""

import functools
import logging
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cudnn

from .. import elementwise
from ..cuda.addresses import addresses_of
from ..cuda.dry_run import call_library
from .context import Array, Context
from .execution import Execution
from .staging import VECTOR_BYTES, packed_copy

VERSION = tuple(int(part) for part in re.findall(r"\d+", cudnn.__version__)[:3])

# Older versions hand cuDNN a float32 scale where it reads a float64, and the result is all zeros.
HANDLES_FLOAT64 = VERSION >= (1, 35)

DATA_TYPES = {
    "float16": cudnn.data_type.HALF,
    "bfloat16": cudnn.data_type.BFLOAT16,
    "float32": cudnn.data_type.FLOAT,
    "float64": cudnn.data_type.DOUBLE,
    "int32": cudnn.data_type.INT32,
    "int64": cudnn.data_type.INT64,
}

# Held while a plan is chosen: it guards the planning handles, and lets only one search run.
planning_lock = threading.RLock()

_compiled = cudnn._pybind_module
_Graph = getattr(_compiled, "backend_graph", None) or _compiled.pygraph
_REFUSALS = (cudnn.cudnnGraphNotSupportedError, RuntimeError)
_log = logging.getLogger(__name__)


class Plan:
    """One way to run a graph whose tensors are numbered from 1, inputs first."""

    def __init__(self, graph: Any, index: int) -> None:
        self._graph = graph
        self._index = index
        # The public `execute` only works out the addresses and then calls this.
        self._execute = Execution(graph._execute_plan_at_index, index)
        self.workspace_bytes = 0

    @functools.cached_property
    def name(self) -> str:
        return str(self._graph.get_plan_name_at_index(self._index))

    @property
    def needs_compiling(self) -> bool:
        notes = self._graph.get_behavior_notes_for_plan_at_index(self._index)
        return cudnn.behavior_note.RUNTIME_COMPILATION in notes

    def build(self) -> bool:
        try:
            self._graph.build_plan_at_index(self._index)
        except _REFUSALS as error:  # this is also how a deselected plan shows
            _log.debug("cuDNN did not build plan %d: %s", self._index, error)
            return False
        self.workspace_bytes = self._graph.get_workspace_size_plan_at_index(self._index)
        return True

    def launch(self, ctx: Context, arrays: Sequence[Array], constants: Sequence[int] = ()) -> bool:
        """Enqueue the plan. Returns False, having done nothing, if an array is misaligned."""
        if not all(map(is_aligned, arrays)):
            return False
        nbytes = self.workspace_bytes
        workspace = ctx.workspace_address(nbytes) if nbytes else 0
        call_library(ctx, self._execute, workspace, *addresses_of(arrays), *constants)
        return True


def offer_plans(
    ordinal: int,
    dtype: str,
    describe: Callable[[Any], None],
    *,
    heuristics: Sequence[Any],
    barred_notes: Sequence[Any] = (),
    workspace_limit: int | None = None,
) -> Iterator[Plan]:
    """Yield the unbuilt plans for the graph that `describe` fills in, best first.

    A heuristic is asked only when the plans of those before it have all been passed over.
    """
    compute_type = DATA_TYPES["float64" if dtype == "float64" else "float32"]
    for heuristic in heuristics:
        graph = _Graph(
            io_data_type=DATA_TYPES[dtype],
            intermediate_data_type=compute_type,
            compute_data_type=compute_type,
            handle=_planning_handle(ordinal),
        )
        try:
            describe(graph)
            graph.validate()
            graph.build_operation_graph()
            graph.create_execution_plans([heuristic])
        except _REFUSALS as error:
            if not _is_refusal(error):
                raise
            _log.debug("cuDNN offers no plan: %s", error)
            continue
        graph.deselect_numeric_notes(list(barred_notes))
        if workspace_limit is not None:
            graph.deselect_workspace_greater_than(min(workspace_limit, 2**63 - 1))
        for index in range(graph.get_execution_plan_count()):
            yield Plan(graph, index)


def add_input(graph: Any, uid: int, dims: Sequence[int], strides: Sequence[int], dtype: str) -> Any:
    return graph.tensor(dim=list(dims), stride=list(strides), data_type=DATA_TYPES[dtype], uid=uid)


def mark_output(
    tensor: Any, uid: int, dims: Sequence[int], strides: Sequence[int], dtype: str
) -> None:
    tensor.set_output(True)
    tensor.set_uid(uid)
    tensor.set_dim(list(dims))
    tensor.set_stride(list(strides))
    tensor.set_data_type(DATA_TYPES[dtype])


def is_aligned(array: Array) -> bool:
    return bool(array.data.ptr & (VECTOR_BYTES - 1) == 0)


def run_on_copies(
    ctx: Context,
    run: Callable[[Sequence[Array]], bool],
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    usable: Callable[[Array], bool],
) -> bool:
    """Call `run` with packed scratch arrays in place of those that are not `usable`."""
    sources = [array if usable(array) else packed_copy(ctx, array) for array in inputs]
    targets = [
        array if usable(array) else ctx.scratch(array.shape, array.dtype) for array in outputs
    ]
    if not run(sources + targets):
        return False
    for output, target in zip(outputs, targets, strict=True):
        if target is not output:
            elementwise.copy(ctx, target, output)
    return True


def _is_refusal(error: Exception) -> bool:
    """Tell cuDNN declining a problem from a broken installation, which must not go unseen."""
    return isinstance(error, cudnn.cudnnGraphNotSupportedError) or any(
        sign in str(error) for sign in ("NOT_SUPPORTED", "BAD_PARAM", "No valid engine")
    )


@functools.cache
def _planning_handle(ordinal: int) -> int:
    """A handle for the current card that is never destroyed: plans outlive any one stream."""
    return int(_compiled.create_handle())
