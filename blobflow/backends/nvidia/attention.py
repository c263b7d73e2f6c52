"""Scaled dot-product attention on cuDNN.

A pass gets its arrays by cuDNN's names. They are 16-bit, (batch, heads, length, size), with any
strides. `stats` is float32, (batch, heads, queries, 1), and carries each row's log-sum-exp from one
pass to the other. `bias` is added to the scores, and `seed` is an int64 that chooses the dropout.
"""

import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import cudnn
import cupy
import numpy as np

from ...devices.arguments import Shape
from . import frontend
from .attention_support import Options, supported
from .context import Array, Context
from .frontend import Plan
from .staging import VECTOR_BYTES

__all__ = ["backward", "forward", "has_run"]

KEY_TILE = 128


class _Operand(NamedTuple):
    shape: Shape
    strides: Shape  # in elements
    dtype: str


class _Launcher(NamedTuple):
    plan: Plan
    constants: list[cupy.cuda.Memory]  # the graph's last tensors


# Never evicted: a recorded CUDA graph may run a kernel that only its plan keeps loaded.
_plans: dict[Hashable, _Launcher | None] = {}
_forward_passes: set[Hashable] = set()


def forward(
    ctx: Context, options: Options, inputs: Mapping[str, Array], out: Array, stats: Array
) -> bool:
    """From `q`, `k`, `v`, and any `bias` and `seed`. False if it has no plan, and wrote nothing."""
    if done := _run(ctx, options, inputs, {"o": out, "stats": stats}):
        _forward_passes.add(_problem(ctx, options, inputs))
    return done


def has_run(ctx: Context, options: Options, inputs: Mapping[str, Array]) -> bool:
    """Whether `forward` has taken such a problem."""
    return _problem(ctx, options, inputs) in _forward_passes


def _problem(ctx: Context, options: Options, inputs: Mapping[str, Array]) -> Hashable:
    return ctx.ordinal, options, *[x.shape for x in inputs.values()]


def backward(
    ctx: Context, options: Options, inputs: Mapping[str, Array], outputs: Mapping[str, Array]
) -> bool:
    """From those, `o`, `dO` and `stats` to `dQ`, `dK`, `dV` and any `dBias`."""
    return _run(ctx, options, inputs, outputs)


def _run(
    ctx: Context, options: Options, inputs: Mapping[str, Array], outputs: Mapping[str, Array]
) -> bool:
    arrays = {**inputs, **outputs}
    layouts = [(name, x.shape, x.strides) for name, x in arrays.items()]
    key = (options, ctx.ordinal, ctx.deterministic, inputs["q"].dtype, *layouts)
    if (known := _plans.get(key)) is not None and _launch(ctx, known, list(arrays.values())):
        return True
    if not supported(inputs["q"].shape, inputs["k"].shape, inputs["v"].shape, inputs["q"].dtype):
        return False
    if not all(map(_is_addressable, arrays.values())):

        def rerun(usable: Sequence[Array]) -> bool:
            named = dict(zip(arrays, usable, strict=True))
            # A packed copy is no help if its rows are no whole number of vectors.
            return all(map(_is_addressable, usable)) and _run(
                ctx, options, *({name: named[name] for name in x} for x in (inputs, outputs))
            )

        sides = list(inputs.values()), list(outputs.values())
        return frontend.run_on_copies(ctx, rerun, *sides, _is_addressable)
    with frontend.planning_lock:
        if key not in _plans:
            operands = {name: _described(name, x) for name, x in arrays.items()}
            _plans[key] = _choose_plan(ctx, options, operands, list(outputs))
    return (known := _plans[key]) is not None and _launch(ctx, known, list(arrays.values()))


def _launch(ctx: Context, launcher: _Launcher, arrays: list[Array]) -> bool:
    return launcher.plan.launch(ctx, arrays, [memory.ptr for memory in launcher.constants])


def _choose_plan(
    ctx: Context, options: Options, operands: dict[str, _Operand], outputs: list[str]
) -> _Launcher | None:
    (batch, _, queries, _), keys = operands["q"].shape, operands["k"].shape[2]
    constants = {"offset": np.zeros((1, 1, 1, 1), np.int64)} if options.dropout else {}
    # Its backward pass scores the missing half of the last tile as 0, and if all true scores are
    # far below that, the query's gradient is NaN. Told the lengths, it hides that half.
    if keys % KEY_TILE == KEY_TILE // 2 and "dO" in operands:
        for name, length in (("seq_len_q", queries), ("seq_len_kv", keys)):
            constants[name] = np.full((batch, 1, 1, 1), length, np.int32)
    operands = operands | {name: _described(name, x) for name, x in constants.items()}
    describe = functools.partial(_describe, options, ctx.deterministic, operands, outputs)
    heuristics = [cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK]
    plans = frontend.offer_plans(ctx.ordinal, operands["q"].dtype, describe, heuristics=heuristics)
    # All of these are compiled when built, so there is no precompiled plan to look ahead for.
    plan = next((plan for plan in plans if plan.build()), None)
    return None if plan is None else _Launcher(plan, list(map(_on_card, constants.values())))


def _describe(
    options: Options,
    deterministic: bool,
    operands: dict[str, _Operand],
    outputs: list[str],
    graph: Any,
) -> None:
    uids = {name: uid for uid, name in enumerate(operands, 1)}
    results = [name for name in outputs if name != "dBias"]  # which the node takes as an argument
    given = {
        name: frontend.add_input(graph, uids[name], *operand)
        for name, operand in operands.items()
        if name not in results
    }
    if options.dropout:
        given["dropout"] = options.dropout, given.pop("seed"), given.pop("offset")
    given |= {"attn_scale": float(options.scale), "use_causal_mask": options.causal}
    given["use_padding_mask"] = "seq_len_q" in given
    if "dO" in given:
        made = graph.sdpa_backward(**given, use_deterministic_algorithm=deterministic)
    else:
        made = graph.sdpa(**given, generate_stats=True)
    for name, tensor in zip(results, made, strict=True):
        frontend.mark_output(tensor, uids[name], *operands[name])


def _described(name: str, array: Array) -> _Operand:
    if name == "seed":
        return _Operand((1, 1, 1, 1), (1, 1, 1, 1), "int64")
    return _Operand(array.shape, _element_strides(array), array.dtype.name)


def _on_card(values: np.ndarray) -> cupy.cuda.Memory:
    """Not from a pool: this may run while a graph is captured."""
    memory = cupy.cuda.Memory(values.nbytes)
    stream = cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.MemoryPointer(memory, 0).copy_from_host_async(
        values.ctypes.data, values.nbytes, stream
    )
    stream.synchronize()
    return memory


def _element_strides(array: Array) -> Shape:
    """A dimension of size 1 may have any stride; it gets one that steps over those after it."""
    strides = [stride // array.itemsize for stride in array.strides]
    for axis in reversed(range(array.ndim)):
        if array.shape[axis] == 1:
            inner = zip(array.shape[axis + 1 :], strides[axis + 1 :], strict=True)
            strides[axis] = max(map(math.prod, inner), default=1)
    return tuple(strides)


def _is_addressable(array: Array) -> bool:
    """The kernels load rows in 16-byte pieces, and assume that the statistics are packed."""
    if not frontend.is_aligned(array):
        return False
    if array.ndim == 1 or array.shape[-1] == 1:
        return bool(array.flags.c_contiguous)
    *outer, innermost = _element_strides(array)
    return innermost == 1 and all(
        stride > 0 and stride * array.itemsize % VECTOR_BYTES == 0 for stride in outer
    )
