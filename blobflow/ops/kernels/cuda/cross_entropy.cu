// Softmax cross-entropy and its gradient in one pass over the labels and three over each row.
// A warp takes a row. REDUCTION: 0 mean, 1 sum, 2 none.

constexpr int WARPS = 8;

template <class X> INLINE X block_sum(X x) {
  __shared__ X shared[WARPS];
  x = warp_sum(x);
  __syncthreads();
  if (threadIdx.x == 0) shared[threadIdx.y] = x;
  __syncthreads();
  X total = 0;
  UNROLL for (int w = 0; w < WARPS; ++w) total += shared[w];
  return total;
}

KERNEL cross_entropy(const T* __restrict__ logits, const i64* __restrict__ labels, A* loss,
                     T* __restrict__ slope, u64* report, A* parts, unsigned* counter, i64 rows,
                     int classes, i64 ignored) {
  int lane = threadIdx.x, t = threadIdx.y * 32 + lane;
  A divisor = 1;
  if (REDUCTION == 0) {
    i64 counted = 0;
    for (i64 row = t; row < rows; row += 32 * WARPS) counted += labels[row] != ignored;
    divisor = block_sum(counted);
  }

  A total = 0;
  for (i64 row = blockIdx.x * WARPS + threadIdx.y; row < rows; row += gridDim.x * WARPS) {
    const T* x = logits + row * classes;
    i64 label = labels[row];
    A largest = -INF, sum = 0;
    _Pragma("unroll 8") for (int c = lane; c < classes; c += 32) largest = max(largest, cast<A>(x[c]));
    largest = warp_max(largest);
    _Pragma("unroll 8") for (int c = lane; c < classes; c += 32) sum += exp(cast<A>(x[c]) - largest);
    sum = warp_sum(sum);

    bool skipped = label == ignored, valid = label >= 0 && label < classes;
    A own = skipped ? 0 : valid ? log(sum) + (largest - cast<A>(x[label])) : A(NOT_A_NUMBER);
    if (lane == 0) {
      if (!skipped && !valid) report_fault(report, BAD_LABEL, label, classes);
      total += own;
      if (REDUCTION == 2) loss[row] = own;
    }
    if (slope) {
      A scale = valid ? 1 / divisor : A(NOT_A_NUMBER), inverse = 1 / sum;
      _Pragma("unroll 8") for (int c = lane; c < classes; c += 32) {
        A chance = exp(cast<A>(x[c]) - largest) * inverse;
        slope[row * classes + c] = T(skipped ? 0 : (chance - (c == label)) * scale);
      }
    }
  }

  if (REDUCTION == 2) return;
  total = block_sum(total);
  if (gridDim.x > 1) {
    if (t == 0) parts[blockIdx.x] = total;
    if (!is_last_block(counter, gridDim.x)) return;
    total = 0;
    for (int part = t; part < gridDim.x; part += 32 * WARPS) total += parts[part];
    total = block_sum(total);
  }
  if (t == 0) *loss = total / divisor;
}
