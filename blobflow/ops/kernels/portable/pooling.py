"""Max, average and adaptive average pooling, for NumPy and CuPy alike.

Arrays are channels-last and C-contiguous: x (N,H,W,C), y (N,P,Q,C). Padding is never built:
each tap of the window works on the outputs for which it falls inside the image.
"""

from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

_CHUNK_VALUES = 1 << 18  # every tap passes over a chunk, which should stay in cache

_Region = tuple[slice, slice, slice]


class PoolSpec(NamedTuple):
    """The window of a pooling. Pairs are (height, width)."""

    kernel: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[int, int]
    dilation: tuple[int, int]


def max_forward(xp: Any, x: Any, y: Any, taps: Any, spec: PoolSpec) -> None:
    """Write each window's maximum into `y`, and its place `r * S + s` into `taps`.

    As in PyTorch, the first of equal maxima wins, and the last NaN beats them all.
    """
    regions = _tap_regions(x, y, spec)
    is_integer = x.dtype.kind in "iu"
    dtype = x.dtype if is_integer else _compute_dtype(xp, x)
    lowest = xp.iinfo(dtype).min if is_integer else -xp.inf
    # A window that holds only the lowest value keeps its first tap inside the image.
    first_taps = xp.zeros((1, *taps.shape[1:]), taps.dtype)
    for tap, _, outputs in reversed(regions):
        first_taps[outputs] = tap
    for chunk in _chunks(x):
        winners = taps[chunk]
        winners[...] = first_taps
        best = xp.full(winners.shape, lowest, dtype)
        candidate = xp.empty_like(best)
        for tap, inputs, outputs in regions:
            # One strided copy lets all the arithmetic run on contiguous memory.
            if candidate[outputs].shape != candidate.shape:
                candidate.fill(lowest)
            candidate[outputs] = x[chunk][inputs]
            if tap > 0:
                wins = candidate > best
                wins |= xp.isnan(candidate)
                # Taps only rise, so a maximum can stand in for a much slower masked store.
                xp.maximum(winners, wins.view(xp.uint8) * taps.dtype.type(tap), out=winners)
                xp.maximum(best, candidate, out=best)
            else:
                best, candidate = candidate, best
        y[chunk] = best


def max_backward(xp: Any, dy: Any, taps: Any, dx: Any, spec: PoolSpec) -> None:
    """Send each gradient to the tap that won its window."""
    regions = _tap_regions(dx, dy, spec)
    overlap = _windows_overlap(spec)
    dtype = _compute_dtype(xp, dy)
    for chunk in _chunks(dx):
        # Masking the bits is faster than `where`, and unlike a float product keeps 0 * inf out.
        bits = dy[chunk].astype(dtype, copy=False).view(f"i{dtype.itemsize}")
        total = dx[chunk] if dx.dtype == dtype else xp.empty(dx[chunk].shape, dtype)
        total.fill(0)
        for tap, inputs, outputs in regions:
            share = (bits * (taps[chunk] == tap)).view(dtype)[outputs]
            if overlap:
                total[inputs] += share
            else:
                total[inputs] = share
        if dx.dtype != dtype:
            dx[chunk] = total


def avg_forward(
    xp: Any, x: Any, y: Any, spec: PoolSpec, count_include_pad: bool, divisor: int | None
) -> None:
    """Write each window's sum, over `divisor` or else over the window's size, into `y`."""
    regions = _tap_regions(x, y, spec)
    dtype = _compute_dtype(xp, x)
    divisors = _window_sizes(xp, x, y, spec, count_include_pad) if divisor is None else divisor
    for chunk in _chunks(x):
        images = x[chunk].astype(dtype, copy=False)
        total = xp.zeros(y[chunk].shape, dtype)
        for _, inputs, outputs in regions:
            total[outputs] += images[inputs]
        total /= divisors
        y[chunk] = total


def avg_backward(
    xp: Any, dy: Any, dx: Any, spec: PoolSpec, count_include_pad: bool, divisor: int | None
) -> None:
    """Spread each gradient evenly over its window."""
    regions = _tap_regions(dx, dy, spec)
    dtype = _compute_dtype(xp, dy)
    divisors = _window_sizes(xp, dx, dy, spec, count_include_pad) if divisor is None else divisor
    for chunk in _chunks(dx):
        share = dy[chunk].astype(dtype, copy=False) / divisors
        total = xp.zeros(dx[chunk].shape, dtype)
        for _, inputs, outputs in regions:
            total[inputs] += share[outputs]
        dx[chunk] = total


def adaptive_avg_forward(xp: Any, x: Any, y: Any) -> None:
    """Write the means of `x` over as many bins as `y` has pixels."""
    if y.size:
        sums = _bin_sums(xp, x.astype(_compute_dtype(xp, x), copy=False), y)
        y[...] = sums / _bin_areas(xp, x, y)


def adaptive_avg_backward(xp: Any, dy: Any, dx: Any) -> None:
    """Spread each gradient evenly over its bin."""
    if dy.size == 0:
        dx[...] = 0
        return
    # Pixel i is in bin j exactly when j is in bin i of the opposite resizing.
    share = dy.astype(_compute_dtype(xp, dy), copy=False) / _bin_areas(xp, dx, dy)
    dx[...] = _bin_sums(xp, share, dx)


def _compute_dtype(xp: Any, array: Any) -> Any:
    return xp.dtype(xp.float32) if array.itemsize < 4 else array.dtype


def _chunks(x: Any) -> Iterator[slice]:
    step = max(1, _CHUNK_VALUES // max(1, prod(x.shape[1:])))
    return (slice(start, start + step) for start in range(0, len(x), step))


def _windows_overlap(spec: PoolSpec) -> bool:
    axes = zip(spec.kernel, spec.stride, spec.dilation, strict=True)
    return any((kernel - 1) * dilation >= stride for kernel, stride, dilation in axes)


def _tap_regions(x: Any, y: Any, spec: PoolSpec) -> list[tuple[int, _Region, _Region]]:
    """For each tap that meets the image: its number, its inputs and the outputs that they feed."""
    rows, cols = (_axis_spans(x.shape[axis + 1], y.shape[axis + 1], spec, axis) for axis in (0, 1))
    batch = slice(None)
    return [
        (r * spec.kernel[1] + s, (batch, in_rows, in_cols), (batch, out_rows, out_cols))
        for r, in_rows, out_rows in rows
        for s, in_cols, out_cols in cols
    ]


def _axis_spans(
    size: int, windows: int, spec: PoolSpec, axis: int
) -> list[tuple[int, slice, slice]]:
    kernel, stride, padding, dilation = (pair[axis] for pair in spec)
    spans = []
    for tap in range(kernel):
        offset = tap * dilation - padding
        first = max(0, -(offset // stride))
        last = min(windows - 1, (size - 1 - offset) // stride)
        if first <= last:
            inputs = slice(first * stride + offset, last * stride + offset + 1, stride)
            spans.append((tap, inputs, slice(first, last + 1)))
    return spans


def _window_sizes(xp: Any, x: Any, y: Any, spec: PoolSpec, count_include_pad: bool) -> Any:
    """Taps a window, as (P,Q,1). What hangs over the padding's far edge never counts."""
    counts = []
    for axis in (0, 1):
        kernel, stride, padding, dilation = (pair[axis] for pair in spec)
        starts = xp.arange(y.shape[axis + 1]) * stride - padding
        places = starts[:, None] + xp.arange(kernel) * dilation
        margin = padding if count_include_pad else 0
        counts.append(((places >= -margin) & (places < x.shape[axis + 1] + margin)).sum(axis=1))
    return (counts[0][:, None, None] * counts[1][:, None]).astype(_compute_dtype(xp, x))


def _bin_edges(xp: Any, size: int, bins: int) -> tuple[Any, Any]:
    index = xp.arange(bins)
    return index * size // bins, ((index + 1) * size + bins - 1) // bins


def _bin_areas(xp: Any, x: Any, y: Any) -> Any:
    """Pixels a bin: one number if all are alike, else (P,Q,1)."""
    (height, width), (rows, cols) = x.shape[1:3], y.shape[1:3]
    if height % rows == 0 and width % cols == 0:
        return (height // rows) * (width // cols)
    top, bottom = _bin_edges(xp, height, rows)
    left, right = _bin_edges(xp, width, cols)
    return ((bottom - top)[:, None, None] * (right - left)[:, None]).astype(_compute_dtype(xp, x))


def _bin_sums(xp: Any, images: Any, target: Any) -> Any:
    """Sum over bins along both image axes. The result broadcasts to the shape of `target`."""
    for axis in (1, 2):
        images = _axis_bin_sums(xp, images, axis, target.shape[axis])
    return images


def _axis_bin_sums(xp: Any, images: Any, axis: int, bins: int) -> Any:
    size = images.shape[axis]
    if size in (1, bins):
        return images
    if size % bins == 0:
        split = (*images.shape[:axis], bins, size // bins, *images.shape[axis + 1 :])
        return images.reshape(split).sum(axis=axis + 1)
    starts, ends = _bin_edges(xp, size, bins)
    total = xp.take(images, starts, axis=axis)
    for step in range(1, size // bins + 2):  # a bin can take part of a pixel at both ends
        inside = (starts + step < ends).reshape(bins, *[1] * (3 - axis))
        values = xp.take(images, xp.minimum(starts + step, size - 1), axis=axis)
        total += xp.where(inside, values, 0)
    return total
