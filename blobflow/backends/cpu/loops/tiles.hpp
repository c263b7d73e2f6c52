// The innermost loop of a contraction: a few rows times one panel, summed in registers.

// Where the tiles of one panel go, and what is done to them on the way.
template <class T>
struct Target {
  T* out;
  const Index* columns;
  Index width;
  const T* bias;  // for a whole panel
  bool adjacent, add, relu;
  T scale = 1;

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
  if (to.scale != 1) UNROLLED(r, ROWS) UNROLLED(v, VECTORS) sums[r][v] *= to.scale;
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
