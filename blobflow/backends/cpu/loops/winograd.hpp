// 3x3 convolution by Winograd's F(2x2, 3x3), which makes a tile of 2x2 results with 16
// multiplications in place of 36 (Lavin and Gray, "Fast Algorithms for Convolutional Neural
// Networks", 2015).
//
// The 4x4 inputs of a tile and the 3x3 weights are each transformed to 4x4 points. At each point
// there is a matrix product over the channels, and the 16 products are transformed back. A chunk
// takes one line of four points at a time, so that all it needs stays in its core's cache.
//
// The transforms subtract, which makes NaN of an infinity. A chunk therefore says in `spoiled`
// whether any of its results is not finite.

// winograd.py makes these. The source is (images, height, width, channels), and the result, or its
// gradient, (images, result_height, result_width, filters).
struct Tiling {
  Index images, height, width, channels, result_height, result_width, filters;
  Index top, left;  // the padding, which may be negative
  // Of a chunk. A convolution's take all channels, and a filter gradient's many slabs of tiles.
  Index tile_block, channel_block, filter_block;

  INLINE Index across() const { return (result_width + 1) / 2; }
  INLINE Index down() const { return (result_height + 1) / 2; }
  INLINE Index tiles() const { return images * down() * across(); }
};

// As in winograd.py: the most that a chunk has in hand at a time.
constexpr Index MOST_TILES = 96, MOST_CHANNEL_BYTES = 512;
template <class T>
constexpr Index MOST_CHANNELS = MOST_CHANNEL_BYTES / sizeof(T);
// The step between the rows of a point's matrix. A power of two would crowd them in the cache.
template <class T>
constexpr Index PITCH = MOST_CHANNELS<T> + 64 / sizeof(T);
constexpr Index GRADIENT_TILES = 48;  // of a slab

static_assert(2 * 4 * MOST_TILES * PITCH<float> * sizeof(float) <= SCRATCH_BYTES);
static_assert(4 * (2 * GRADIENT_TILES + MOST_CHANNELS<float>) * PITCH<float> * sizeof(float) <=
              SCRATCH_BYTES);

INLINE Index blocks_of(Index total, Index block) { return (total + block - 1) / block; }

// The chunk's block along one axis. It takes that digit off the chunk's number.
INLINE Range next_block(Index& number, Index total, Index block) {
  const Index start = number % blocks_of(total, block) * block;
  number /= blocks_of(total, block);
  return {start, std::min(total, start + block)};
}

// The first result of a tile.
struct Corner {
  Index image, row, column;

  INLINE Corner(const Tiling& tiling, Index tile)
      : image(tile / tiling.across() / tiling.down()),
        row(tile / tiling.across() % tiling.down() * 2),
        column(tile % tiling.across() * 2) {}

  INLINE void advance(const Tiling& tiling) {
    if ((column += 2) < tiling.result_width) return;
    column = 0;
    if ((row += 2) >= tiling.result_height) row = 0, image++;
  }
};

// Channels-last images, which `outside` continues beyond their edges.
template <class T>
struct Images {
  T *first, *outside;
  Index height, width, channels;

  INLINE T* at(Index image, Index row, Index column) const {
    const bool is_inside = 0 <= row && row < height && 0 <= column && column < width;
    return is_inside ? first + ((image * height + row) * width + column) * channels : outside;
  }
};

template <class T>
constexpr T NO_CHANNELS[MOST_CHANNELS<T>] = {};

// Whether all values that it was shown are finite.
template <class T>
struct FiniteCheck {
  Vector<T, LANES<T>> wide = {};
  T narrow = 0;

  template <class Real>
  INLINE void see(Real values) {
    if constexpr (sizeof(Real) == sizeof(wide)) wide += values * 0;
    else UNROLLED(i, int(sizeof(Real) / sizeof(T))) narrow += values[i] * 0;
  }
  INLINE bool has_passed() {
    UNROLLED(i, LANES<T>) narrow += wide[i];
    return narrow == 0;
  }
};

// One line of the points of a tile's inputs. `place(channel)` is where the first point goes, and
// the others are `plane` further each.
template <class T, class Place>
INLINE void transform_inputs(const Images<const T>& source, const Tiling& tiling, Corner corner,
                             int line, Index channels, Index plane, Place place) {
  constexpr int FIRST[4] = {0, 1, 2, 1}, SECOND[4] = {2, 2, 1, 3};
  const T sign = line == 1 ? 1 : -1, *first[4], *second[4];
  const Index row = corner.row - tiling.top, column = corner.column - tiling.left;
  UNROLLED(j, 4) {
    first[j] = source.at(corner.image, row + FIRST[line], column + j);
    second[j] = source.at(corner.image, row + SECOND[line], column + j);
  }
  for_channels<T>(channels, [&](auto lanes, Index c) INLINED {
    using L = decltype(lanes);
    typename L::Real d[4];
    UNROLLED(j, 4) d[j] = L::load(first[j] + c) + sign * L::load(second[j] + c);
    T* to = place(c);
    L::store(to, d[0] - d[2]), L::store(to + plane, d[1] + d[2]);
    L::store(to + 2 * plane, d[2] - d[1]), L::store(to + 3 * plane, d[1] - d[3]);
  });
}

// The products of one point: `sums` (+)= `a` times `panels`. Rows of `sums` are PITCH apart.
template <class T>
struct PointProduct {
  static constexpr Index MOST = std::max(MOST_TILES, MOST_CHANNELS<T>) + TILE_ROWS;
  Index rows[MOST], depth[MOST], sum_rows[MOST], columns[PANEL<T>], height;

  PointProduct(Index height, Index row_step, Index depth_step) : height(height) {
    for (Index i = 0; i < MOST; i++) {
      const Index row = std::min(i, height - 1);
      rows[i] = row * row_step, sum_rows[i] = row * PITCH<T>, depth[i] = i * depth_step;
    }
    std::iota(columns, columns + PANEL<T>, 0);
  }

  // Whole panels are summed, for which `sums` has room.
  INLINE void run(const T* a, const T* panels, Index panel_step, Index width, Index length, T* sums,
                  bool add) const {
    const Strip<T> strip = {a, rows, depth, sum_rows, height, length};
    for (Index c = 0; c < width; c += PANEL<T>, panels += panel_step)
      multiply(strip, panels, Target<T>{sums + c, columns, PANEL<T>, nullptr, true, add, false});
  }
};

// `points` is (16, panels of filters, channels, PANEL). `backward` the weights are those of the
// convolution whose data gradient this is: their channels are its filters, and their taps reversed.
template <class T>
void winograd_weights(Chunk chunk, const T* w, T* points, Index backward, const Tiling* tiling) {
  const Index channels = tiling->channels, filters = tiling->filters;
  const Index panels = blocks_of(filters, PANEL<T>), slabs = blocks_of(channels, MOST_CHANNELS<T>);
  const Index tap_step = backward ? filters : channels, plane = panels * channels * PANEL<T>;
  T* taps = static_cast<T*>(thread_scratch());
  Index columns[PANEL<T>], depth[MOST_CHANNELS<T>];
  const Range mine = chunk.share_of(panels * slabs);
  for (Index part = mine.start; part < mine.stop; part++) {
    const Index panel = part / slabs, start = part % slabs * MOST_CHANNELS<T>;
    const Index length = std::min(MOST_CHANNELS<T>, channels - start), size = length * PANEL<T>;
    for (Index i = 0; i < PANEL<T>; i++)
      columns[i] = std::min(panel * PANEL<T> + i, filters - 1) * (backward ? 1 : 9 * channels);
    for (Index k = 0; k < length; k++) depth[k] = (start + k) * (backward ? 9 * filters : 1);
    for (Index tap = 0; tap < 9; tap++)
      pack_panels(w + (backward ? 8 - tap : tap) * tap_step, columns, PANEL<T>, depth, length,
                  taps + tap * size);

    using L = Lanes<T, LANES<T>>;
    using Real = typename L::Real;
    auto spread = [](Real a, Real b, Real c) INLINED {
      return std::array<Real, 4>{a, (a + c + b) * T(0.5), (a + c - b) * T(0.5), c};
    };
    T* to = points + (panel * channels + start) * PANEL<T>;
    for (int line = 0; line < 4; line++, to += 4 * plane)
      for (Index at = 0; at < size; at += L::width) {
        Real g[3];
        UNROLLED(j, 3) {
          const T* tap = taps + j * size + at;
          g[j] = spread(L::load(tap), L::load(tap + 3 * size), L::load(tap + 6 * size))[line];
        }
        const auto four = spread(g[0], g[1], g[2]);
        UNROLLED(j, 4) L::store(to + j * plane + at, four[j]);
      }
  }
}

// Adds one line of a tile's products to one row of its results, which that line may begin or end.
template <class T>
INLINE void fold_results(const T* sums, Index plane, Index width, T* const (&pair)[2], T sign,
                         bool begins, bool ends, const T* bias, bool relu, FiniteCheck<T>& check) {
  for_channels<T>(width, [&](auto lanes, Index c) INLINED {
    using L = decltype(lanes);
    typename L::Real m[4];
    UNROLLED(j, 4) m[j] = L::load(sums + j * plane + c);
    typename L::Real y[2] = {sign * (m[0] + m[1] + m[2]), sign * (m[1] - m[2] - m[3])};
    UNROLLED(j, 2) {
      if (!begins) y[j] += L::load(pair[j] + c);
      if (ends) check.see(y[j]);
      if (ends && bias) y[j] += L::load(bias + c);
      L::store(pair[j] + c, ends && relu ? L::relu(y[j]) : y[j]);
    }
  });
}

template <class T>
void winograd(Chunk chunk, const T* x, const T* points, const T* bias, T* y, Index relu,
              bool* spoiled, const Tiling* given) {
  const Tiling tiling = *given;
  Index number = chunk.index;
  const Range filters = next_block(number, tiling.filters, tiling.filter_block);
  const Range tiles = next_block(number, tiling.tiles(), tiling.tile_block);
  const Index height = tiles.stop - tiles.start, width = filters.stop - filters.start;
  const Index plane = height * PITCH<T>, panel_step = tiling.channels * PANEL<T>;
  const Index point_step = blocks_of(tiling.filters, PANEL<T>) * panel_step;
  T *inputs = static_cast<T*>(thread_scratch()), *sums = inputs + 4 * plane;
  T dropped[MOST_CHANNELS<T>] = {};
  const Images<T> results = {y + filters.start, dropped, tiling.result_height, tiling.result_width,
                             tiling.filters};
  const PointProduct<T> product(height, PITCH<T>, 1);
  FiniteCheck<T> check;
  points += filters.start * tiling.channels;
  if (bias) bias += filters.start;

  for (int line = 0; line < 4; line++) {
    for (Index start = 0; start < tiling.channels; start += tiling.channel_block) {
      const Index length = std::min(tiling.channel_block, tiling.channels - start);
      const Images<const T> source = {x + start, NO_CHANNELS<T>, tiling.height, tiling.width,
                                      tiling.channels};
      Corner corner(tiling, tiles.start);
      for (T* row = inputs; row < inputs + plane; row += PITCH<T>, corner.advance(tiling))
        transform_inputs(source, tiling, corner, line, length, plane,
                         [=](Index c) INLINED { return row + c; });
      for (int j = 0; j < 4; j++)
        product.run(inputs + j * plane, points + (4 * line + j) * point_step + start * PANEL<T>,
                    panel_step, width, length, sums + j * plane, start > 0);
    }
    // The upper results are lines 0 + 1 + 2, and the lower 1 - 2 - 3.
    Corner corner(tiling, tiles.start);
    for (const T* row = sums; row < sums + plane; row += PITCH<T>, corner.advance(tiling))
      for (int r = std::max(0, line - 2); r <= std::min(1, line); r++) {
        if (corner.row + r == tiling.result_height) break;
        T* const pair[2] = {results.at(corner.image, corner.row + r, corner.column),
                            results.at(corner.image, corner.row + r, corner.column + 1)};
        fold_results(row, plane, width, pair, T(r && line > 1 ? -1 : 1), line == r, line == r + 2,
                     bias, relu, check);
      }
  }
  spoiled[chunk.index] = !check.has_passed();
}

// One line of the points of a tile's 2x2 gradients.
template <class T>
INLINE void transform_gradients(const Images<const T>& source, Corner corner, int line, Index width,
                                Index plane, T* to) {
  constexpr T UPPER[4] = {1, 1, 1, 0}, LOWER[4] = {0, 1, -1, -1};
  const T *upper[2], *lower[2];
  UNROLLED(j, 2) {
    upper[j] = source.at(corner.image, corner.row, corner.column + j);
    lower[j] = source.at(corner.image, corner.row + 1, corner.column + j);
  }
  for_channels<T>(width, [&](auto lanes, Index c) INLINED {
    using L = decltype(lanes);
    typename L::Real e[2];
    UNROLLED(j, 2) e[j] = UPPER[line] * L::load(upper[j] + c) + LOWER[line] * L::load(lower[j] + c);
    L::store(to + c, e[0]), L::store(to + plane + c, e[0] + e[1]);
    L::store(to + 2 * plane + c, e[0] - e[1]), L::store(to + 3 * plane + c, -e[1]);
  });
}

// Adds one line of a filter's products to its taps, which are `tap_step` apart.
template <class T>
INLINE void fold_taps(const T* sums, Index plane, Index width, int line, T* taps, Index tap_step,
                      FiniteCheck<T>& check) {
  constexpr T SHARES[4][3] = {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}};
  for_channels<T>(width, [&](auto lanes, Index c) INLINED {
    using L = decltype(lanes);
    typename L::Real m[4];
    UNROLLED(j, 4) m[j] = L::load(sums + j * plane + c);
    const auto mean = (m[1] + m[2]) * T(0.5);
    const typename L::Real g[3] = {m[0] + mean, (m[1] - m[2]) * T(0.5), mean + m[3]};
    UNROLLED(r, 3) if (SHARES[line][r]) UNROLLED(s, 3) {
      T* place = taps + (3 * r + s) * tap_step + c;
      auto value = SHARES[line][r] * g[s];
      if (line > (r > 0)) value += L::load(place);
      check.see(value), L::store(place, value);
    }
  });
}

// `parts` has a whole gradient for each block of tiles.
template <class T>
void winograd_filter_gradient(Chunk chunk, const T* dy, const T* x, T* parts, bool* spoiled,
                              const Tiling* given) {
  const Tiling tiling = *given;
  Index number = chunk.index;
  const Range channels = next_block(number, tiling.channels, tiling.channel_block);
  const Range filters = next_block(number, tiling.filters, tiling.filter_block);
  T* dw = parts + (number * tiling.filters + filters.start) * 9 * tiling.channels + channels.start;
  const Range tiles = next_block(number, tiling.tiles(), tiling.tile_block);
  const Index height = filters.stop - filters.start, width = channels.stop - channels.start;
  constexpr Index PLANE = GRADIENT_TILES * PITCH<T>, PANEL_STEP = GRADIENT_TILES * PANEL<T>;
  T *gradients = static_cast<T*>(thread_scratch()), *panels = gradients + 4 * PLANE;
  T* sums = panels + 4 * PLANE;
  if (width % PANEL<T>) std::fill_n(panels, 4 * PLANE, T(0));  // stale bits could be subnormal
  const Images<const T> inputs = {x + channels.start, NO_CHANNELS<T>, tiling.height, tiling.width,
                                  tiling.channels};
  const Images<const T> results = {dy + filters.start, NO_CHANNELS<T>, tiling.result_height,
                                   tiling.result_width, tiling.filters};
  const PointProduct<T> product(height, 1, PITCH<T>);
  const Index count = tiles.stop - tiles.start, sum_plane = height * PITCH<T>;
  const Index slab = blocks_of(count, blocks_of(count, GRADIENT_TILES));
  FiniteCheck<T> check;

  for (int line = 0; line < 4; line++) {
    Corner corner(tiling, tiles.start);
    for (Index start = 0; start < count; start += slab) {
      const Index length = std::min(slab, count - start);
      for (Index k = 0; k < length; k++, corner.advance(tiling)) {
        transform_gradients(results, corner, line, height, PLANE, gradients + k * PITCH<T>);
        transform_inputs(inputs, tiling, corner, line, width, PLANE, [=](Index c) INLINED {
          return panels + c / PANEL<T> * PANEL_STEP + k * PANEL<T> + c % PANEL<T>;
        });
      }
      for (int j = 0; j < 4; j++)
        product.run(gradients + j * PLANE, panels + j * PLANE, PANEL_STEP, width, length,
                    sums + j * sum_plane, start > 0);
    }
    for (Index filter = 0; filter < height; filter++)
      fold_taps(sums + filter * PITCH<T>, sum_plane, width, line, dw + filter * 9 * tiling.channels,
                tiling.channels, check);
  }
  spoiled[chunk.index] = !check.has_passed();
}
