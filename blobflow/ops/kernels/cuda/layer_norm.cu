// Layer normalisation of the rows of a matrix. W is the type of the weight and the bias.
//
// ROW_WARPS warps share a row, few enough values a thread that the later passes find it in the
// cache. `stats` holds each row's mean and the inverse of its deviation.
#include "columns.cuh"

INLINE i64 my_row() { return i64(blockIdx.x) * blockDim.y + threadIdx.y; }

template <class Use> INLINE void for_my_columns(int columns, Use use) {
  _Pragma("unroll 4") for (int c = threadIdx.x * V; c < columns; c += 32 * ROW_WARPS * V) use(c);
}

// A row of several warps has the block to itself.
INLINE A row_sum(A x) {
  x = warp_sum(x);
  if (ROW_WARPS == 1) return x;
  __shared__ A shared[ROW_WARPS];
  __syncthreads();
  if (threadIdx.x % 32 == 0) shared[threadIdx.x / 32] = x;
  __syncthreads();
  A total = 0;
  UNROLL for (int w = 0; w < ROW_WARPS; ++w) total += shared[w];
  return total;
}

INLINE void load_normalised(A (&values)[V], const T* x, A mean, A inverse) {
  load(values, x);
  UNROLL for (int v = 0; v < V; ++v) values[v] = (values[v] - mean) * inverse;
}

// Never fused into a later sum, so that a value less the mean of itself is exactly 0.
INLINE float rounded_product(float a, float b) { return __fmul_rn(a, b); }
INLINE double rounded_product(double a, double b) { return __dmul_rn(a, b); }

INLINE void apply_weight(A (&values)[V], const W* weight, int c) {
  if (!weight) return;
  A factors[V];
  load(factors, weight + c);
  UNROLL for (int v = 0; v < V; ++v) values[v] = rounded_product(values[v], factors[v]);
}

KERNEL forward(const T* __restrict__ x, const W* __restrict__ weight, const W* __restrict__ bias,
               T* __restrict__ y, A* __restrict__ stats, i64 rows, int columns, A eps) {
  i64 row = my_row();
  if (row >= rows) return;
  x += row * columns, y += row * columns;

  A values[V], sum = 0, squares = 0;
  for_my_columns(columns, [&](int c) {
    load(values, x + c);
    UNROLL for (int v = 0; v < V; ++v) sum += values[v];
  });
  A mean = row_sum(sum) / columns;
  for_my_columns(columns, [&](int c) {
    load_normalised(values, x + c, mean, 1);
    UNROLL for (int v = 0; v < V; ++v) squares += values[v] * values[v];
  });
  A inverse = rsqrt(row_sum(squares) / columns + eps);
  if (stats && threadIdx.x == 0) stats[2 * row] = mean, stats[2 * row + 1] = inverse;

  for_my_columns(columns, [&](int c) {
    load_normalised(values, x + c, mean, inverse);
    apply_weight(values, weight, c);
    if (bias) {
      A terms[V];
      load(terms, bias + c);
      UNROLL for (int v = 0; v < V; ++v) values[v] += terms[v];
    }
    store(y + c, values);
  });
}

KERNEL data_gradient(const T* __restrict__ dy, const T* __restrict__ x, const A* __restrict__ stats,
                     const W* __restrict__ weight, T* __restrict__ dx, i64 rows, int columns) {
  i64 row = my_row();
  if (row >= rows) return;
  dy += row * columns, x += row * columns, dx += row * columns;
  A mean = stats[2 * row], inverse = stats[2 * row + 1], g[V], normalised[V];
  auto load_both = [&](int c) {
    load(g, dy + c);
    load_normalised(normalised, x + c, mean, inverse);
    apply_weight(g, weight, c);
  };

  A level = 0, slope = 0;
  for_my_columns(columns, [&](int c) {
    load_both(c);
    UNROLL for (int v = 0; v < V; ++v) level += g[v], slope += g[v] * normalised[v];
  });
  level = row_sum(level) / columns;
  slope = row_sum(slope) / columns;
  for_my_columns(columns, [&](int c) {
    load_both(c);
    UNROLL for (int v = 0; v < V; ++v) g[v] = (g[v] - level - slope * normalised[v]) * inverse;
    store(dx + c, g);
  });
}

KERNEL BOUNDS(THREADS) parameter_gradients(const T* __restrict__ dy, const T* __restrict__ x,
                                           const A* __restrict__ stats, W* dweight, W* dbias,
                                           A* parts, unsigned* counters, i64 rows, int columns) {
  struct Row { Pack<T, V> dy, x; A mean, inverse; };
  int c = first_channel();
  A sums[2][V] = {};
  if (c < columns)
    for_my_rows(
        rows,
        [&](i64 row) {
          i64 at = row * columns + c;
          return Row{fetch<V>(dy + at), fetch<V>(x + at), stats[2 * row], stats[2 * row + 1]};
        },
        [&](const Row& loaded, i64) {
          UNROLL for (int v = 0; v < V; ++v) {
            A g = cast<A>(loaded.dy.at[v]);
            sums[0][v] += g * (cast<A>(loaded.x.at[v]) - loaded.mean) * loaded.inverse;
            sums[1][v] += g;
          }
        });
  add_up(sums, columns, parts, counters, [&](int column, A* totals) {
    if (dweight) dweight[column] = W(totals[0]);
    if (dbias) dbias[column] = W(totals[1]);
  });
}
