#include "columns.cuh"

// Batch norm of a (rows, channels) matrix, with an added residual and a ReLU if asked for. P is the
// type of the parameters. `stats` has a row for each of these:
enum { MEAN, INVERSE_STD, SCALE, BIAS };

// A tensor that was just written is still in the L2 cache from its end, so the first of two passes
// over it goes backwards, and leaves the start there for the second.

INLINE void write_stats(A* stats, int channels, int c, A mean, A variance, const P* weight,
                        const P* bias, A eps) {
  A inverse_std = 1 / sqrt(variance + eps);
  stats[MEAN * channels + c] = mean;
  stats[INVERSE_STD * channels + c] = inverse_std;
  stats[SCALE * channels + c] = weight ? inverse_std * cast<A>(weight[c]) : inverse_std;
  stats[BIAS * channels + c] = bias ? cast<A>(bias[c]) : 0;
}

struct Affine {
  A mean[V], scale[V], bias[V];
  INLINE Affine(const A* stats, int channels, int c) {
    load(mean, stats + MEAN * channels + c);
    load(scale, stats + SCALE * channels + c);
    load(bias, stats + BIAS * channels + c);
  }
  // Forward and backward must round alike, or they would disagree on what passed the ReLU.
  INLINE A operator()(A x, int v) const { return fma(x - mean[v], scale[v], bias[v]); }
};

// A negative momentum asks for the average over `*counter` batches; otherwise this one is counted.
KERNEL BOUNDS(THREADS, 2) measure(const T* __restrict__ x, const P* weight, const P* bias, A* stats,
                                  P* running_mean, P* running_var, i64* counter, A* parts,
                                  unsigned* counters, i64 rows, int channels, A momentum, A eps) {
  int c = first_channel();
  A sums[2][V] = {};
  if (c < channels) {
    A pivot[V];  // sums about the first row keep their precision when the mean is far from zero
    load(pivot, x + c);
    for_my_rows<BACKWARDS>(
        rows, [&](i64 row) { return fetch<V>(x + row * channels + c); },
        [&](const Pack<T, V>& loaded, i64) {
          UNROLL for (int v = 0; v < V; ++v) {
            A distance = cast<A>(loaded.at[v]) - pivot[v];
            sums[0][v] += distance, sums[1][v] += distance * distance;
          }
        });
  }
  add_up(sums, channels, parts, counters, [&](int c, A* totals) {
    A offset = totals[0] / rows, mean = cast<A>(x[c]) + offset;
    A variance = totals[1] / rows - offset * offset;
    if (variance < 0) variance = 0;
    write_stats(stats, channels, c, mean, variance, weight, bias, eps);
    if (!running_mean) return;
    A share = momentum < 0 ? A(1) / *counter : momentum;
    running_mean[c] = P((1 - share) * cast<A>(running_mean[c]) + share * mean);
    running_var[c] = P((1 - share) * cast<A>(running_var[c]) + share * variance * rows / (rows - 1));
    if (counter && momentum >= 0 && c == 0) ++*counter;
  });
}

KERNEL recall(const P* running_mean, const P* running_var, const P* weight, const P* bias, A* stats,
              int channels, A eps) {
  int c = blockIdx.x * blockDim.x + threadIdx.x;
  if (c < channels)
    write_stats(stats, channels, c, cast<A>(running_mean[c]), cast<A>(running_var[c]), weight, bias, eps);
}

// `passed` takes one bit a value, a byte for each vector: which of them passed the ReLU.
KERNEL BOUNDS(THREADS) normalize(const T* __restrict__ x, const A* __restrict__ stats,
                                 const T* __restrict__ residual, T* __restrict__ y,
                                 unsigned char* __restrict__ passed, i64 rows, int channels) {
  struct Row { Pack<T, V> x, residual; };
  int c = first_channel();
  if (c >= channels) return;
  Affine affine(stats, channels, c);
  for_my_rows<FORWARDS>(
      rows,
      [&](i64 row) {
        Row loaded = {fetch<V>(x + row * channels + c)};
        if (RESIDUAL) loaded.residual = fetch<V>(residual + row * channels + c);
        return loaded;
      },
      [&](const Row& loaded, i64 row) {
        A values[V];
        unsigned bits = 0;
        UNROLL for (int v = 0; v < V; ++v) {
          values[v] = affine(cast<A>(loaded.x.at[v]), v);
          if (RESIDUAL) values[v] += cast<A>(loaded.residual.at[v]);
          bits |= (values[v] > 0) << v;
          if (RELU && values[v] < 0) values[v] = 0;
        }
        store(y + row * channels + c, values);
        if (RESIDUAL && RELU && passed) passed[u64(row * channels + c) / V] = bits;
      });
}

// Several of those side by side in `y`. For each the table has: x, stats, its channels, the channel
// of `y` after its last, and whether a ReLU follows.
KERNEL BOUNDS(THREADS) normalize_parts(T* __restrict__ y, i64 rows, int channels,
                                       const __grid_constant__ Table<ENTRIES> table) {
  int c = first_channel();
  if (c >= channels) return;
  const u64* part = table.entry;
  while (c >= part[3]) part += 5;
  int width = part[2], own = c - (part[3] - width);
  const T* x = reinterpret_cast<const T*>(part[0]) + own;
  Affine affine(reinterpret_cast<const A*>(part[1]), width, own);
  bool relu = part[4];
  for_my_rows<FORWARDS>(
      rows, [&](i64 row) { return fetch<V>(x + row * width); },
      [&](const Pack<T, V>& loaded, i64 row) {
        A values[V];
        UNROLL for (int v = 0; v < V; ++v) {
          values[v] = affine(cast<A>(loaded.at[v]), v);
          if (relu && values[v] < 0) values[v] = 0;
        }
        store(y + row * channels + c, values);
      });
}

// The sums that the gradients need, over g = grad + more (if MORE), masked by a ReLU that is
// worked out again (MASK 1) or was stored (MASK 2). With KEEP, g goes to `kept`.
// dx = SCALE * g + slopes[0] * (x - MEAN) + slopes[1]; `weight_of_rows` is 0 for fixed statistics.
KERNEL BOUNDS(THREADS) backward_sums(const T* __restrict__ grad, const T* __restrict__ more,
                                     const T* __restrict__ x, const A* __restrict__ stats,
                                     const unsigned char* __restrict__ passed, T* __restrict__ kept,
                                     P* weight_grad, P* bias_grad, A* slopes, A* parts,
                                     unsigned* counters, i64 rows, i64 grad_step, i64 more_step,
                                     int channels, A weight_of_rows) {
  struct Row { Pack<T, V> grad, more, x; unsigned bits; };
  int c = first_channel();
  A sums[2][V] = {};
  if (c < channels) {
    Affine affine(stats, channels, c);
    for_my_rows<BACKWARDS>(
        rows,
        [&](i64 row) {
          Row loaded = {fetch<V>(grad + row * grad_step + c)};
          if (MORE) loaded.more = fetch<V>(more + row * more_step + c);
          loaded.x = fetch<V>(x + row * channels + c);
          if (MASK == 2) loaded.bits = passed[u64(row * channels + c) / V];
          return loaded;
        },
        [&](const Row& loaded, i64 row) {
          A g[V];
          unpack(g, loaded.grad);
          UNROLL for (int v = 0; v < V; ++v) {
            A value = cast<A>(loaded.x.at[v]);
            if (MORE) g[v] += cast<A>(loaded.more.at[v]);
            if (MASK == 1 ? !(affine(value, v) > 0) : MASK == 2 && !(loaded.bits >> v & 1)) g[v] = 0;
            sums[0][v] += g[v], sums[1][v] += g[v] * (value - affine.mean[v]);
          }
          if (KEEP) store(kept + row * channels + c, g);
        });
  }
  add_up(sums, channels, parts, counters, [&](int c, A* totals) {
    A inverse_std = stats[INVERSE_STD * channels + c], share = -stats[SCALE * channels + c] * weight_of_rows;
    if (weight_grad) weight_grad[c] = P(totals[1] * inverse_std);
    if (bias_grad) bias_grad[c] = P(totals[0]);
    slopes[c] = weight_of_rows == 0 ? 0 : share * totals[1] * inverse_std * inverse_std;
    slopes[channels + c] = weight_of_rows == 0 ? 0 : share * totals[0];
  });
}

KERNEL BOUNDS(THREADS) backward_input(const T* __restrict__ grad, const T* __restrict__ x,
                                      const A* __restrict__ stats, const A* __restrict__ slopes,
                                      T* __restrict__ dx, i64 rows, i64 grad_step, int channels) {
  struct Row { Pack<T, V> grad, x; };
  int c = first_channel();
  if (c >= channels) return;
  Affine affine(stats, channels, c);
  A slope[V], offset[V];
  load(slope, slopes + c);
  load(offset, slopes + channels + c);
  for_my_rows<FORWARDS>(
      rows,
      [&](i64 row) { return Row{fetch<V>(grad + row * grad_step + c), fetch<V>(x + row * channels + c)}; },
      [&](const Row& loaded, i64 row) {
        A g[V];
        unpack(g, loaded.grad);
        UNROLL for (int v = 0; v < V; ++v) {
          A value = cast<A>(loaded.x.at[v]);
          if (MASK == 1 && !(affine(value, v) > 0)) g[v] = 0;
          g[v] = affine.scale[v] * g[v] + (slope[v] * (value - affine.mean[v]) + offset[v]);
        }
        store(dx + row * channels + c, g);
      });
}
