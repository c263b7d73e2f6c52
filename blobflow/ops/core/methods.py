"""The methods of Tensor that are functions of `ops`, with the Tensor as their first argument."""

from __future__ import annotations

from typing import Any

from ... import ops
from .forward import Forward


class Methods:
    __slots__ = ()

    # Elementwise
    abs = Forward(lambda: ops.abs)
    add = Forward(lambda: ops.add)
    ceil = Forward(lambda: ops.ceil)
    clamp = Forward(lambda: ops.clamp)
    cos = Forward(lambda: ops.cos)
    div = Forward(lambda: ops.div)
    exp = Forward(lambda: ops.exp)
    expm1 = Forward(lambda: ops.expm1)
    floor = Forward(lambda: ops.floor)
    floor_divide = Forward(lambda: ops.floor_divide)
    log = Forward(lambda: ops.log)
    log1p = Forward(lambda: ops.log1p)
    log2 = Forward(lambda: ops.log2)
    log10 = Forward(lambda: ops.log10)
    masked_fill = Forward(lambda: ops.masked_fill)
    maximum = Forward(lambda: ops.maximum)
    minimum = Forward(lambda: ops.minimum)
    mul = Forward(lambda: ops.mul)
    neg = Forward(lambda: ops.neg)
    pow = Forward(lambda: ops.pow)
    reciprocal = Forward(lambda: ops.reciprocal)
    remainder = Forward(lambda: ops.remainder)
    round = Forward(lambda: ops.round)
    rsqrt = Forward(lambda: ops.rsqrt)
    sigmoid = Forward(lambda: ops.sigmoid)
    sign = Forward(lambda: ops.sign)
    sin = Forward(lambda: ops.sin)
    sqrt = Forward(lambda: ops.sqrt)
    square = Forward(lambda: ops.square)
    sub = Forward(lambda: ops.sub)
    tan = Forward(lambda: ops.tan)
    tanh = Forward(lambda: ops.tanh)
    trunc = Forward(lambda: ops.trunc)

    # Comparisons and logic
    allclose = Forward(lambda: ops.allclose)
    bitwise_and = Forward(lambda: ops.bitwise_and)
    bitwise_not = Forward(lambda: ops.bitwise_not)
    bitwise_or = Forward(lambda: ops.bitwise_or)
    bitwise_xor = Forward(lambda: ops.bitwise_xor)
    eq = Forward(lambda: ops.eq)
    equal = Forward(lambda: ops.equal)
    ge = Forward(lambda: ops.ge)
    gt = Forward(lambda: ops.gt)
    isfinite = Forward(lambda: ops.isfinite)
    isinf = Forward(lambda: ops.isinf)
    isnan = Forward(lambda: ops.isnan)
    le = Forward(lambda: ops.le)
    logical_and = Forward(lambda: ops.logical_and)
    logical_not = Forward(lambda: ops.logical_not)
    logical_or = Forward(lambda: ops.logical_or)
    logical_xor = Forward(lambda: ops.logical_xor)
    lt = Forward(lambda: ops.lt)
    ne = Forward(lambda: ops.ne)

    # Reductions
    all = Forward(lambda: ops.all)
    amax = Forward(lambda: ops.amax)
    amin = Forward(lambda: ops.amin)
    any = Forward(lambda: ops.any)
    argmax = Forward(lambda: ops.argmax)
    argmin = Forward(lambda: ops.argmin)
    cumsum = Forward(lambda: ops.cumsum)
    logsumexp = Forward(lambda: ops.logsumexp)
    max: Forward[..., Any] = Forward(lambda: ops.max)
    mean = Forward(lambda: ops.mean)
    min: Forward[..., Any] = Forward(lambda: ops.min)
    norm = Forward(lambda: ops.norm)
    prod = Forward(lambda: ops.prod)
    std = Forward(lambda: ops.std)
    sum = Forward(lambda: ops.sum)
    var = Forward(lambda: ops.var)

    # Sorting
    argsort = Forward(lambda: ops.argsort)
    sort = Forward(lambda: ops.sort)
    topk = Forward(lambda: ops.topk)

    # New Tensors
    new_empty = Forward(lambda: ops.math.factories.new_zeros)
    new_full = Forward(lambda: ops.math.factories.new_full)
    new_ones = Forward(lambda: ops.math.factories.new_ones)
    new_zeros = Forward(lambda: ops.math.factories.new_zeros)

    # Products
    bmm = Forward(lambda: ops.bmm)
    dot = Forward(lambda: ops.dot)
    matmul = Forward(lambda: ops.matmul)
    mm = Forward(lambda: ops.mm)
    outer = Forward(lambda: ops.outer)

    # Shapes and indices
    chunk = Forward(lambda: ops.chunk)
    clone = Forward(lambda: ops.clone)
    flatten = Forward(lambda: ops.flatten)
    gather = Forward(lambda: ops.gather)
    index_select = Forward(lambda: ops.index_select)
    narrow = Forward(lambda: ops.narrow)
    permute = Forward(lambda: ops.permute)
    repeat = Forward(lambda: ops.repeat)
    reshape = Forward(lambda: ops.reshape)
    split = Forward(lambda: ops.split)
    squeeze = Forward(lambda: ops.squeeze)
    t = Forward(lambda: ops.t)
    transpose = Forward(lambda: ops.transpose)
    tril = Forward(lambda: ops.tril)
    triu = Forward(lambda: ops.triu)
    unbind = Forward(lambda: ops.unbind)
    unsqueeze = Forward(lambda: ops.unsqueeze)
    view = Forward(lambda: ops.core.aliasing.view)

    # Neural networks
    log_softmax = Forward(lambda: ops.log_softmax)
    multinomial = Forward(lambda: ops.multinomial)
    relu = Forward(lambda: ops.relu)
    softmax = Forward(lambda: ops.softmax)

    # In place
    add_ = Forward(lambda: ops.math.arithmetic.add_)
    sub_ = Forward(lambda: ops.math.arithmetic.sub_)
    mul_ = Forward(lambda: ops.math.arithmetic.mul_)
    div_ = Forward(lambda: ops.math.arithmetic.div_)
    pow_ = Forward(lambda: ops.math.powers.pow_)
    clamp_ = Forward(lambda: ops.math.choice.clamp_)
    masked_fill_ = Forward(lambda: ops.math.choice.masked_fill_)
    bernoulli_ = Forward(lambda: ops.neural.random.bernoulli_)
    normal_ = Forward(lambda: ops.neural.random.normal_)
    uniform_ = Forward(lambda: ops.neural.random.uniform_)
