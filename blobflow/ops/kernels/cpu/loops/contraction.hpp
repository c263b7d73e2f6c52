// out[row, column] = the sum over depth of a[row, depth] * b[depth, column], where each of the
// three indices runs over up to three strided dimensions. A convolution is one of these over its
// padded input, so its windows are read where they lie and never unfolded.
//
// A chunk is a block of `out` and a part of the depth. For each slab of that depth it packs `b`
// into panels. It then goes down the block in strips, and over a strip in tiles held in registers.

// As in contraction.py.
constexpr Index TILE_ROWS = 6, MOST_COLUMNS = 128;
constexpr Index STRIP = 8 * TILE_ROWS, SLAB = 320;

template <class T>
constexpr int PANEL = TILE_VECTORS * LANES<T>;
template <class T>
constexpr int RUN_OF_PANEL = std::max(4, LANES<T>);  // the columns that are packed together

static_assert((MOST_COLUMNS + STRIP) * SLAB * sizeof(double) <= SCRATCH_BYTES);

// One index, as the two arrays that have it see it.
struct Axis {
  Index length, block, sizes[3], steps[2][3];

  INLINE Index blocks() const { return std::max<Index>(1, (length + block - 1) / block); }
  INLINE Range range(Index at) const { return {at * block, std::min(length, (at + 1) * block)}; }

  // The offsets of `count` places from `start` on, in both arrays.
  void locate(Index start, Index count, Index* __restrict first, Index* __restrict second) const {
    if (count == 0) return;
    Index inner = start % sizes[2], middle = start / sizes[2] % sizes[1];
    Index outer = start / sizes[2] / sizes[1];
    for (Index done = 0; done < count; inner = 0) {
      Index one = outer * steps[0][0] + middle * steps[0][1] + inner * steps[0][2];
      Index other = outer * steps[1][0] + middle * steps[1][1] + inner * steps[1][2];
      for (Index stop = std::min(count, done + sizes[2] - inner); done < stop; done++) {
        first[done] = one, one += steps[0][2];
        second[done] = other, other += steps[1][2];
      }
      if (++middle == sizes[1]) middle = 0, outer++;
    }
  }
};

struct Contraction {
  Axis rows, columns, depth;      // of a and out; of b and out; of a and b
  Index starts[3];                // in a, b and out
  Index groups, group_steps[3];   // independent products
  Index part_step;                // in out, between the sums over the blocks of the depth
};

INLINE bool are_adjacent(const Index* offsets, Index count) {
  for (Index i = 1; i < count; i++)
    if (offsets[i] != offsets[0] + i) return false;
  return true;
}

// Four columns of a panel, from a `b` whose values may be adjacent along the depth.
template <class T>
INLINE void pack_four_columns(const T* b, const Index* columns, const Index* depth, Index length,
                              bool deep_runs, T* to) {
  using L = Lanes<T, 4>;
  const T* from[4] = {b + columns[0], b + columns[1], b + columns[2], b + columns[3]};
  Index k = 0, next_four = 4 * (columns[1] - columns[0]);
  if constexpr (sizeof(T) == 4)
    for (; deep_runs && k + 4 <= length; k += 4) {
      __builtin_prefetch(from[k / 4 % 4] + depth[k] + next_four);
      auto p = L::load(from[0] + depth[k]), q = L::load(from[1] + depth[k]);
      auto r = L::load(from[2] + depth[k]), s = L::load(from[3] + depth[k]);
      auto pq_low = SHUFFLE(p, q, 0, 4, 1, 5), pq_high = SHUFFLE(p, q, 2, 6, 3, 7);
      auto rs_low = SHUFFLE(r, s, 0, 4, 1, 5), rs_high = SHUFFLE(r, s, 2, 6, 3, 7);
      L::store(to + k * PANEL<T>, SHUFFLE(pq_low, rs_low, 0, 1, 4, 5));
      L::store(to + (k + 1) * PANEL<T>, SHUFFLE(pq_low, rs_low, 2, 3, 6, 7));
      L::store(to + (k + 2) * PANEL<T>, SHUFFLE(pq_high, rs_high, 0, 1, 4, 5));
      L::store(to + (k + 3) * PANEL<T>, SHUFFLE(pq_high, rs_high, 2, 3, 6, 7));
    }
  for (; k < length; k++) UNROLLED(i, 4) to[k * PANEL<T> + i] = from[i][depth[k]];
}

// Copies runs of RUN adjacent values for each step of the depth, in the order that they lie in.
template <class T, int RUN, int STEP>
struct Runs {
  Index count = 0, sources[MOST_COLUMNS / 4], targets[MOST_COLUMNS / 4];

  INLINE bool take(const Index* offsets, Index target) {
    if (!are_adjacent(offsets, RUN)) return false;
    sources[count] = offsets[0], targets[count++] = target;
    return true;
  }
  INLINE void copy(const T* from, const Index* depth, Index length, T* to) const {
    for (Index k = 0; count && k < length; k++, to += STEP) {
      const T *now = from + depth[k], *soon = from + depth[std::min(k + 8, length - 1)];
      for (Index i = 0; i < count; i++) {
        __builtin_prefetch(soon + sources[i] + RUN - 1);
        __builtin_memcpy(to + targets[i], now + sources[i], RUN * sizeof(T));
      }
    }
  }
};

// Panels of (length, PANEL), one after another.
template <class T>
void pack_panels(const T* b, const Index* columns, Index width, const Index* depth, Index length,
                 T* panels) {
  constexpr int RUN = RUN_OF_PANEL<T>;
  bool deep_runs = true;
  for (Index k = 0; k + 4 <= length; k += 4) deep_runs &= are_adjacent(depth + k, 4);
  Runs<T, RUN, PANEL<T>> runs;
  Runs<T, 4, PANEL<T>> short_runs;
  for (Index c = 0; c < width; c += RUN) {
    Index target = c / PANEL<T> * PANEL<T> * length + c % PANEL<T>;
    if (runs.take(columns + c, target)) continue;
    for (int i = 0; i < RUN; i += 4)
      if (!short_runs.take(columns + c + i, target + i))
        pack_four_columns(b, columns + c + i, depth, length, deep_runs, panels + target + i);
  }
  runs.copy(b, depth, length, panels);
  short_runs.copy(b, depth, length, panels);
}

// Copies a strip of `a` as tiles of (length, TILE_ROWS), and points `rows` at the copy.
template <class T>
void pack_strip(const T* a, Index* rows, Index height, const Index* depth, Index length, T* tiles) {
  Runs<T, TILE_ROWS, TILE_ROWS> runs;
  for (Index row = 0; row < height; row += TILE_ROWS) {
    T* to = tiles + row * length;
    if (!runs.take(rows + row, row * length))
      for (Index k = 0; k < length; k++)
        UNROLLED(i, TILE_ROWS) to[k * TILE_ROWS + i] = a[rows[row + i] + depth[k]];
    UNROLLED(i, TILE_ROWS) rows[row + i] = row * length + i;
  }
  runs.copy(a, depth, length, tiles);
}

// Where the tiles of one panel go, and what is done to them on the way.
template <class T>
struct Target {
  T* out;
  const Index* columns;
  Index width;
  const T* bias;  // for a whole panel
  bool adjacent, add, relu;

  // For a tile of (height, PANEL) that is not whole, or whose columns lie apart.
  NOT_INLINE void store_edge(const T* tile, const Index* rows, Index height) const {
    using L = Lanes<T, 16 / sizeof(T)>;
    for (Index r = 0; r < height; r++, tile += PANEL<T>) {
      Index c = 0;
      for (; adjacent && c + L::width <= width; c += L::width) {
        T* place = out + rows[r] + columns[c];
        auto values = add ? L::load(tile + c) + L::load(place) : L::load(tile + c);
        L::store(place, relu ? L::relu(values) : values);
      }
      for (; c < width; c++) {
        T* place = out + rows[r] + columns[c];
        T value = add ? tile[c] + *place : tile[c];
        *place = relu && value < 0 ? 0 : value;
      }
    }
  }
};

// The part of `a` that a strip multiplies with each panel.
template <class T>
struct Strip {
  const T* a;
  const Index *rows, *depth, *out_rows;
  Index height, length;
};

template <class T, int ROWS, int VECTORS>
INLINE void multiply_tile(const Strip<T>& strip, Index top, const T* panel, const Target<T>& to) {
  using L = Lanes<T, LANES<T>>;
  typename L::Real sums[ROWS][VECTORS] = {}, factors[VECTORS];
  const Index *depth = strip.depth, *out_rows = strip.out_rows + top;
  Index height = std::min<Index>(strip.height - top, ROWS);
  T* out = to.out + to.columns[0];
  const T* rows[ROWS];
  UNROLLED(r, ROWS) {
    rows[r] = strip.a + strip.rows[top + r];
    __builtin_prefetch(out + out_rows[r] + VECTORS * L::width - 1, 1);
  }
  PRAGMA(GCC unroll 2)
  for (Index k = 0; k < strip.length; k++, panel += PANEL<T>) {
    UNROLLED(v, VECTORS) factors[v] = L::load(panel + v * L::width);
    UNROLLED(r, ROWS) {
      T value = rows[r][depth[k]];
      UNROLLED(v, VECTORS) sums[r][v] += factors[v] * value;
    }
  }
  if (to.bias) UNROLLED(r, ROWS) UNROLLED(v, VECTORS) sums[r][v] += L::load(to.bias + v * L::width);
  if (to.adjacent && to.width == VECTORS * L::width && height == ROWS) {
    bool add = to.add, relu = to.relu;
    UNROLLED(r, ROWS) UNROLLED(v, VECTORS) {
      T* place = out + out_rows[r] + v * L::width;
      if (add) sums[r][v] += L::load(place);
      L::store(place, relu ? L::relu(sums[r][v]) : sums[r][v]);
    }
  } else {
    T values[ROWS][PANEL<T>];
    UNROLLED(r, ROWS) UNROLLED(v, VECTORS) L::store(values[r] + v * L::width, sums[r][v]);
    to.store_edge(values[0], out_rows, height);
  }
}

template <class T>
NOT_INLINE void multiply(const Strip<T>& strip, const T* panel, const Target<T>& to) {
  for (Index top = 0; top < strip.height; top += TILE_ROWS) {
    Index left = strip.height - top;
    if (to.width <= LANES<T>) multiply_tile<T, TILE_ROWS, 1>(strip, top, panel, to);
    else if (left > 4) multiply_tile<T, TILE_ROWS, TILE_VECTORS>(strip, top, panel, to);
    else if (left > 2) multiply_tile<T, 4, TILE_VECTORS>(strip, top, panel, to);
    else multiply_tile<T, 2, TILE_VECTORS>(strip, top, panel, to);
  }
}

// Tiles and panels that hang over the edge compute its last row or column again, and drop it.
INLINE Index repeat_last(Index* offsets, Index count, Index multiple) {
  for (; count % multiple; count++) offsets[count] = offsets[count - 1];
  return count;
}

// `bias` has one value for each column of each group.
template <class T>
void contract(Chunk chunk, const T* a, const T* b, const T* bias, T* out, Index relu,
              const Contraction* plan) {
  Index rest = chunk.index;
  auto next_digit = [&](Index base) INLINED { return std::exchange(rest, rest / base) % base; };
  Range columns = plan->columns.range(next_digit(plan->columns.blocks()));
  Range rows = plan->rows.range(next_digit(plan->rows.blocks()));
  Index group = next_digit(plan->groups), part = rest;
  Range depth = plan->depth.range(part);
  a += plan->starts[0] + group * plan->group_steps[0];
  b += plan->starts[1] + group * plan->group_steps[1];
  out += plan->starts[2] + group * plan->group_steps[2] + part * plan->part_step;

  Index a_rows[STRIP], out_rows[STRIP], b_columns[MOST_COLUMNS], out_columns[MOST_COLUMNS];
  Index a_depth[SLAB], b_depth[SLAB], packed_depth[SLAB];
  Index width = columns.stop - columns.start;
  plan->columns.locate(columns.start, width, b_columns, out_columns);
  Index padded_width = repeat_last(b_columns, width, width <= LANES<T> ? RUN_OF_PANEL<T> : PANEL<T>);
  T biases[MOST_COLUMNS] = {};
  if (bias) std::copy_n(bias + group * plan->columns.length + columns.start, width, biases);
  T *panels = static_cast<T*>(thread_scratch()), *tiles = panels + MOST_COLUMNS * SLAB;
  // Where every step along the depth is another cache line, `a` is packed too.
  bool pack_a = std::abs(plan->depth.steps[0][2]) * sizeof(T) >= 64;
  for (Index k = 0; pack_a && k < SLAB; k++) packed_depth[k] = k * TILE_ROWS;

  Index slabs = std::max<Index>(1, (depth.stop - depth.start + SLAB - 1) / SLAB);
  Index thickness = ((depth.stop - depth.start + slabs - 1) / slabs + 3) / 4 * 4;
  for (Index slab = 0; slab < slabs; slab++) {
    Index start = depth.start + slab * thickness;
    Index length = std::clamp<Index>(depth.stop - start, 0, thickness);
    bool last = slab == slabs - 1;
    plan->depth.locate(start, length, a_depth, b_depth);
    pack_panels(b, b_columns, padded_width, b_depth, length, panels);
    for (Index row = rows.start; row < rows.stop; row += STRIP) {
      Index height = std::min(STRIP, rows.stop - row);
      plan->rows.locate(row, height, a_rows, out_rows);
      repeat_last(a_rows, height, TILE_ROWS);
      repeat_last(out_rows, height, TILE_ROWS);
      Strip<T> strip = {a, a_rows, a_depth, out_rows, height, length};
      if (pack_a) {
        pack_strip(a, a_rows, height, a_depth, length, tiles);
        strip.a = tiles, strip.depth = packed_depth;
      }
      for (Index c = 0; c < width; c += PANEL<T>) {
        Index filled = std::min<Index>(PANEL<T>, width - c);
        Target<T> to = {out, out_columns + c, filled, bias && last ? biases + c : nullptr,
                        are_adjacent(out_columns + c, filled), slab > 0, relu && last};
        multiply(strip, panels + c * length, to);
      }
    }
  }
}
