// out[row, column] = the sum over depth of a[row, depth] * b[depth, column], where each of the
// three indices runs over up to three strided dimensions. A convolution is one of these over its
// padded input, so its windows are read where they lie and never unfolded.
//
// A chunk is a block of `out` and a part of the depth. For each slab of that depth it packs `b`
// into panels. It then goes down the block in strips, and over a strip in tiles held in registers.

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
  // Independent products: how many, those of a chunk, their dimensions, and their steps in each.
  Index groups, group_block, group_sizes[3], group_steps[3][3];
  Index part_step;                // in out, between the sums over the blocks of the depth
};

// Tiles and panels that hang over the edge compute its last row or column again, and drop it.
INLINE Index repeat_last(Index* offsets, Index count, Index multiple) {
  for (; count % multiple; count++) offsets[count] = offsets[count - 1];
  return count;
}

// What becomes of the sums: out (+)= scale * sums + bias, and then perhaps a ReLU.
template <class T>
struct Ending {
  const T* bias;
  T scale;
  bool adds, relu;
};

template <class T>
void contract_block(const T* a, const T* b, T* out, Range rows, Range columns, Range depth,
                    Ending<T> ending, const Contraction* plan) {
  const auto [bias, scale, adds, relu] = ending;
  Index a_rows[STRIP], out_rows[STRIP], b_columns[MOST_COLUMNS], out_columns[MOST_COLUMNS];
  Index a_depth[SLAB], b_depth[SLAB], packed_depth[SLAB];
  Index width = columns.stop - columns.start;
  plan->columns.locate(columns.start, width, b_columns, out_columns);
  Index padded = repeat_last(b_columns, width, width <= LANES<T> ? RUN_OF_PANEL<T> : PANEL<T>);
  T biases[MOST_COLUMNS] = {};
  if (bias) std::copy_n(bias + columns.start, width, biases);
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
    pack_panels(b, b_columns, padded, b_depth, length, panels);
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
                        are_adjacent(out_columns + c, filled), adds || slab > 0, relu && last,
                        scale};
        multiply(strip, panels + c * length, to);
      }
    }
  }
}

// `bias` has one value for each column of each group.
template <class T>
void contract(Chunk chunk, const T* a, const T* b, const T* bias, T* out, Index relu, double scale,
              Index adds, const Contraction* plan) {
  Index rest = chunk.index;
  auto next_digit = [&](Index base) INLINED { return std::exchange(rest, rest / base) % base; };
  const Range columns = plan->columns.range(next_digit(plan->columns.blocks()));
  const Range rows = plan->rows.range(next_digit(plan->rows.blocks()));
  const Index block = plan->group_block;
  const Index first = block * next_digit((plan->groups + block - 1) / block), part = rest;
  for (Index group = first; group < std::min(first + block, plan->groups); group++) {
    Index at[3] = {plan->starts[0], plan->starts[1], plan->starts[2] + part * plan->part_step};
    rest = group;
    for (int dim = 3; dim--;) {
      const Index digit = next_digit(plan->group_sizes[dim]);
      UNROLLED(array, 3) at[array] += digit * plan->group_steps[array][dim];
    }
    const T* own_bias = bias ? bias + group * plan->columns.length : nullptr;
    contract_block(a + at[0], b + at[1], out + at[2], rows, columns, plan->depth.range(part),
                   {own_bias, T(scale), bool(adds), bool(relu)}, plan);
  }
}
