#include "columns.cuh"

// Batch norm of a (rows, channels) matrix, with an added residual and a ReLU if asked for. P is the
// type of the parameters. `stats` has a row for each of these:
enum { MEAN, INVERSE_STD, SCALE, BIAS };

// A tensor that was just written is still in the L2 cache from its end, so the first of two passes
// over it goes backwards, and leaves the start there for the second.

INLINE A element(const P* array, int c, A otherwise) { return array ? cast<A>(array[c]) : otherwise; }

INLINE void write_stats(A* stats, int channels, int c, A mean, A variance, A weight, A bias, A eps) {
  A inverse_std = 1 / sqrt(variance + eps);
  stats[MEAN * channels + c] = mean;
  stats[INVERSE_STD * channels + c] = inverse_std;
  stats[SCALE * channels + c] = inverse_std * weight;
  stats[BIAS * channels + c] = bias;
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
KERNEL BOUNDS(THREADS, 2) measure(const T* x, const P* weight, const P* bias, A* stats,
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
  // The last block has the card to itself, so what it will need is fetched while the sums travel.
  struct { A pivot, weight, bias, mean, variance; } old;
  if (int own = channel_to_finish(channels); own < channels)
    old = {cast<A>(x[own]), element(weight, own, 1), element(bias, own, 0),
           element(running_mean, own, 0), element(running_var, own, 0)};
  add_up(sums, channels, parts, counters, [&](int c, A* totals) {
    A offset = totals[0] / rows, mean = old.pivot + offset;
    A variance = totals[1] / rows - offset * offset;
    if (variance < 0) variance = 0;
    write_stats(stats, channels, c, mean, variance, old.weight, old.bias, eps);
    if (!running_mean) return;
    A share = momentum < 0 ? A(1) / *counter : momentum;
    running_mean[c] = P((1 - share) * old.mean + share * mean);
    running_var[c] = P((1 - share) * old.variance + share * variance * rows / (rows - 1));
    if (counter && momentum >= 0 && c == 0) atomicAdd(reinterpret_cast<u64*>(counter), 1ull);
  });
}

KERNEL recall(const P* running_mean, const P* running_var, const P* weight, const P* bias, A* stats,
              int channels, A eps) {
  int c = blockIdx.x * blockDim.x + threadIdx.x;
  if (c < channels)
    write_stats(stats, channels, c, cast<A>(running_mean[c]), cast<A>(running_var[c]),
                element(weight, c, 1), element(bias, c, 0), eps);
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
KERNEL BOUNDS(THREADS) backward_sums(const T* __restrict__ grad, const T* __restrict__ more,
                                     const T* __restrict__ x, const A* __restrict__ stats,
                                     const unsigned char* __restrict__ passed, T* __restrict__ kept,
                                     A* parts, i64 rows, i64 grad_step, i64 more_step, int channels) {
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
  __shared__ Tally<2> tally;
  tally.take_threads(sums);
  tally.leave_part(parts);
}

// Each block adds up those `parts` itself, which is quicker than leaving them to one.
// dx = SCALE * g + slope * (x - MEAN) + offset; `weight_of_rows` is 0 for fixed statistics.
KERNEL BOUNDS(THREADS) backward_input(const T* __restrict__ grad, const T* __restrict__ x,
                                      const A* __restrict__ stats, const A* __restrict__ parts,
                                      T* __restrict__ dx, P* weight_grad, P* bias_grad, i64 rows,
                                      i64 grad_step, int channels, int part_count, A weight_of_rows) {
  struct Row { Pack<T, V> grad, x; };
  __shared__ Tally<2> tally;
  __shared__ __align__(32) A slopes[WIDEST_TILE], offsets[WIDEST_TILE];
  int c = first_channel(), own = channel_to_finish(channels), t = my_thread();
  Affine affine(stats, channels, c < channels ? c : 0);
  A inverse_std = stats[INVERSE_STD * channels + (own < channels ? own : 0)];
  A share = -stats[SCALE * channels + (own < channels ? own : 0)] * weight_of_rows;
  tally.take_parts(parts, part_count);
  if (own < channels) {
    A total = tally.total(0, t), moment = tally.total(1, t);
    slopes[t] = weight_of_rows == 0 ? 0 : share * moment * inverse_std * inverse_std;
    offsets[t] = weight_of_rows == 0 ? 0 : share * total;
    if (blockIdx.y == 0 && weight_grad) weight_grad[own] = P(moment * inverse_std);
    if (blockIdx.y == 0 && bias_grad) bias_grad[own] = P(total);
  }
  __syncthreads();
  if (!dx || c >= channels) return;
  A slope[V], offset[V];
  load(slope, slopes + threadIdx.x * V);
  load(offset, offsets + threadIdx.x * V);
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
