// Max pooling of channels-last images, one thread for V channels of a pixel. The window is R by S,
// and STRIDE_, PAD_ and DILATE_ have an H and a W each: as constants, they cost no divisions.

struct Pixel { i64 image; int row, column, channel; bool exists; };

INLINE Pixel my_pixel(i64 images, int height, int width, int channels) {
  INDEX rest = INDEX(blockIdx.x) * blockDim.x + threadIdx.x;
  Pixel pixel;
  pixel.channel = rest % (channels / V) * V, rest /= channels / V;
  pixel.column = rest % width, rest /= width;
  pixel.row = rest % height, pixel.image = rest / height;
  pixel.exists = pixel.image < images;
  return pixel;
}

INLINE i64 offset(const Pixel& of, int row, int column, int height, int width, int channels) {
  return ((of.image * height + row) * width + column) * channels + of.channel;
}

constexpr int UNROLLED = R * S <= 25 ? 25 : 1;

KERNEL max_forward(const T* __restrict__ x, T* __restrict__ y, TAP* __restrict__ taps,
                   i64 images, int height, int width, int rows, int columns, int channels) {
  Pixel out = my_pixel(images, rows, columns, channels);
  if (!out.exists) return;
  A best[V];
  int tap[V];
  UNROLL for (int v = 0; v < V; ++v) best[v] = -INF, tap[v] = -1;
#pragma unroll UNROLLED
  for (int k = 0; k < R * S; ++k) {
    int row = out.row * STRIDE_H - PAD_H + k / S * DILATE_H;
    int column = out.column * STRIDE_W - PAD_W + k % S * DILATE_W;
    if (row < 0 || row >= height || column < 0 || column >= width) continue;
    A values[V];
    load(values, x + offset(out, row, column, height, width, channels));
    UNROLL for (int v = 0; v < V; ++v)
      if (!(values[v] <= best[v] || best[v] != best[v]) || values[v] != values[v] || tap[v] < 0)
        best[v] = values[v], tap[v] = k;
  }
  i64 at = offset(out, out.row, out.column, rows, columns, channels);
  store(y + at, best);
  store(taps + at, tap);
}

// Each input gathers from the windows over it, so there are no atomics and the bits are fixed.
KERNEL max_backward(const T* __restrict__ dy, const TAP* __restrict__ taps, T* __restrict__ dx,
                    i64 images, int height, int width, int rows, int columns, int channels) {
  Pixel in = my_pixel(images, height, width, channels);
  if (!in.exists) return;
  constexpr int DOWN = ((R - 1) * DILATE_H) / STRIDE_H + 1, ACROSS = ((S - 1) * DILATE_W) / STRIDE_W + 1;
  A total[V] = {};
#pragma unroll UNROLLED
  for (int k = 0; k < DOWN * ACROSS; ++k) {
    int row = (in.row + PAD_H) / STRIDE_H - k / ACROSS, column = (in.column + PAD_W) / STRIDE_W - k % ACROSS;
    int r = in.row + PAD_H - row * STRIDE_H, s = in.column + PAD_W - column * STRIDE_W;
    if (row < 0 || row >= rows || column < 0 || column >= columns) continue;
    if (r % DILATE_H || s % DILATE_W || r / DILATE_H >= R || s / DILATE_W >= S) continue;
    i64 at = offset(in, row, column, rows, columns, channels);
    Pack<TAP, V> chosen = fetch<V>(taps + at);
    A grad[V];
    load(grad, dy + at);
    UNROLL for (int v = 0; v < V; ++v)
      if (chosen.at[v] == r / DILATE_H * S + s / DILATE_W) total[v] += grad[v];
  }
  store(dx + offset(in, in.row, in.column, height, width, channels), total);
}
