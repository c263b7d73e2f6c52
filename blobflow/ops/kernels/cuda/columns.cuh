// Sums down the columns of a (rows, channels) matrix, which is what a channels-last image is.
//
// A block is blockDim.x vectors of V channels wide, and blockIdx.x picks that tile of channels.
// The blocks of one tile share its rows, and the last of them to finish adds up their parts.

constexpr int THREADS = 512;
constexpr int WIDEST_TILE = 64;  // channels
constexpr int IN_FLIGHT = 4;     // rows that a thread loads before it uses the first

INLINE int first_channel() { return (blockIdx.x * blockDim.x + threadIdx.x) * V; }

enum Direction { FORWARDS, BACKWARDS };

// Calls use(fetch_row(row), row) for this thread's rows.
template <Direction DIRECTION = FORWARDS, class Fetch, class Use>
INLINE void for_my_rows(i64 rows, Fetch fetch_row, Use use) {
  i64 step = i64(gridDim.y) * blockDim.y, done = i64(blockIdx.y) * blockDim.y + threadIdx.y;
  for (; done < rows; done += IN_FLIGHT * step) {
    auto row = [&](int k) { return DIRECTION == FORWARDS ? done + k * step : rows - 1 - done - k * step; };
    decltype(fetch_row(0)) fetched[IN_FLIGHT];
    UNROLL for (int k = 0; k < IN_FLIGHT; ++k)
      if (done + k * step < rows) fetched[k] = fetch_row(row(k));
    UNROLL for (int k = 0; k < IN_FLIGHT; ++k)
      if (done + k * step < rows) use(fetched[k], row(k));
  }
}

// Adds up the threads' sums, and calls finish(channel, totals) once for each channel.
template <int SUMS, class Finish>
INLINE void add_up(A (&sums)[SUMS][V], int channels, A* parts, unsigned* counters, Finish finish) {
  constexpr int WARPS = THREADS / 32, SLOTS = SUMS * WIDEST_TILE, QUADS = SLOTS / 4;
  __shared__ __align__(32) A shared[WARPS][SLOTS];
  int t = threadIdx.y * blockDim.x + threadIdx.x, tile = blockDim.x * V;

  for (int distance = 16; distance >= blockDim.x; distance /= 2)
    UNROLL for (int s = 0; s < SUMS; ++s)
      UNROLL for (int v = 0; v < V; ++v) sums[s][v] += __shfl_xor_sync(~0u, sums[s][v], distance);
  if (t % 32 < blockDim.x)
    UNROLL for (int s = 0; s < SUMS; ++s) store(&shared[t / 32][s * WIDEST_TILE + threadIdx.x * V], sums[s]);
  __syncthreads();

  if (gridDim.y > 1) {
    A* tile_parts = parts + i64(blockIdx.x) * gridDim.y * SLOTS;
    if (t < SLOTS) {
      A total = 0;
      if (t % WIDEST_TILE < tile) UNROLL for (int w = 0; w < WARPS; ++w) total += shared[w][t];
      tile_parts[blockIdx.y * SLOTS + t] = total;
    }
    if (!is_last_block(counters + blockIdx.x, gridDim.y)) return;
    if (t < WARPS * QUADS) {
      A totals[4] = {};
      _Pragma("unroll 8") for (int part = t / QUADS; part < gridDim.y; part += WARPS) {
        A values[4];
        load(values, tile_parts + part * SLOTS + t % QUADS * 4);
        UNROLL for (int k = 0; k < 4; ++k) totals[k] += values[k];
      }
      store(&shared[t / QUADS][t % QUADS * 4], totals);
    }
    __syncthreads();
  }

  int channel = blockIdx.x * tile + t;
  if (t < tile && channel < channels) {
    A totals[SUMS] = {};
    UNROLL for (int s = 0; s < SUMS; ++s)
      UNROLL for (int w = 0; w < WARPS; ++w) totals[s] += shared[w][s * WIDEST_TILE + t];
    finish(channel, totals);
  }
}
