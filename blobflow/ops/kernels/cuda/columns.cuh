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

INLINE int my_thread() { return threadIdx.y * blockDim.x + threadIdx.x; }

// The first threads of a block each finish one channel of its tile. The others get `channels`.
INLINE int channel_to_finish(int channels) {
  int tile = blockDim.x * V;
  return my_thread() < tile ? min(int(blockIdx.x) * tile + my_thread(), channels) : channels;
}

// A tile's sums in shared memory, on their way from threads to blocks to totals.
template <int SUMS> struct alignas(32) Tally {
  static constexpr int WARPS = THREADS / 32, SLOTS = SUMS * WIDEST_TILE, QUADS = SLOTS / 4;
  A by_warp[WARPS][SLOTS];

  INLINE void take_threads(A (&sums)[SUMS][V]) {
    for (int distance = 16; distance >= blockDim.x; distance /= 2)
      UNROLL for (int s = 0; s < SUMS; ++s)
        UNROLL for (int v = 0; v < V; ++v) sums[s][v] += __shfl_xor_sync(~0u, sums[s][v], distance);
    if (my_thread() % 32 < blockDim.x)
      UNROLL for (int s = 0; s < SUMS; ++s)
        store(&by_warp[my_thread() / 32][s * WIDEST_TILE + threadIdx.x * V], sums[s]);
    __syncthreads();
  }

  INLINE void leave_part(A* parts) const {
    int t = my_thread();
    if (t < SLOTS && t % WIDEST_TILE < blockDim.x * V)
      parts[(i64(blockIdx.x) * gridDim.y + blockIdx.y) * SLOTS + t] = total(t / WIDEST_TILE, t % WIDEST_TILE);
  }

  INLINE void take_parts(const A* parts, int count) {
    int t = my_thread(), first = t % QUADS * 4;
    if (t < WARPS * QUADS && first % WIDEST_TILE < blockDim.x * V) {
      A totals[4] = {};
      _Pragma("unroll 9") for (int part = t / QUADS; part < count; part += WARPS) {
        A values[4];
        load(values, parts + (i64(blockIdx.x) * count + part) * SLOTS + first);
        UNROLL for (int k = 0; k < 4; ++k) totals[k] += values[k];
      }
      store(&by_warp[t / QUADS][first], totals);
    }
    __syncthreads();
  }

  INLINE A total(int sum, int place) const {
    A result = 0;
    UNROLL for (int w = 0; w < WARPS; ++w) result += by_warp[w][sum * WIDEST_TILE + place];
    return result;
  }
};

// Adds up the threads' sums, and calls finish(channel, totals) once for each channel.
template <int SUMS, class Finish>
INLINE void add_up(A (&sums)[SUMS][V], int channels, A* parts, unsigned* counters, Finish finish) {
  __shared__ Tally<SUMS> tally;
  tally.take_threads(sums);
  if (gridDim.y > 1) {
    tally.leave_part(parts);
    if (!is_last_block(counters + blockIdx.x, gridDim.y)) return;
    tally.take_parts(parts, gridDim.y);
  }
  if (int channel = channel_to_finish(channels); channel < channels) {
    A totals[SUMS];
    UNROLL for (int s = 0; s < SUMS; ++s) totals[s] = tally.total(s, my_thread());
    finish(channel, totals);
  }
}
