// Moves rows between a table (outer, length, inner) and a selection (outer, count, inner), and
// combines them. See ../../rows.py.

template <class>
void count_up(Chunk chunk, Index* places, Index size) {
  const Range mine = chunk.share_of(size);
  std::iota(places + mine.start, places + mine.stop, mine.start);
}

template <class>
void check_range(Chunk chunk, const Index* index, Index size, Index lowest, Index bound,
                 Index fault) {
  Index least = std::numeric_limits<Index>::max(), most = std::numeric_limits<Index>::min();
  for (Index i = 0; i < size; i++)
    least = std::min(least, index[i]), most = std::max(most, index[i]);
  if (size && (least < lowest || least >= bound)) *chunk.report = {fault, least, bound};
  else if (size && most >= bound) *chunk.report = {fault, most, bound};
}

// Calls `visit(bytes)`, with a constant for the sizes of single elements.
template <class Visit>
INLINE void with_row_bytes(Index bytes, Visit visit) {
  if (bytes == 4) visit(std::integral_constant<Index, 4>());
  else if (bytes == 8) visit(std::integral_constant<Index, 8>());
  else visit(bytes);
}

// A place outside the table is never used: its check has failed, and so this task is skipped.
template <class>
void take_rows(Chunk chunk, const char* table, const Index* places, char* rows, Index outer,
               Index length, Index count, Index row_bytes) {
  const Range mine = chunk.share_of(outer * count);
  with_row_bytes(row_bytes, [&](auto bytes) INLINED {
    for (Index at = mine.start, o = at / count, n = at % count; at < mine.stop; at++) {
      const Index place = std::clamp<Index>(places[n], 0, length - 1);
      std::memcpy(rows + at * bytes, table + (o * length + place) * bytes, bytes);
      if (++n == count) n = 0, o++;
    }
  });
}

// A chunk has a share of the table's rows, so the last row for a place stays.
template <class>
void put_rows(Chunk chunk, const char* rows, const Index* places, char* table, Index outer,
              Index length, Index count, Index row_bytes) {
  const Range mine = chunk.share_of(outer * length);
  with_row_bytes(row_bytes, [&](auto bytes) INLINED {
    for (Index o = mine.start / length; o * length < mine.stop; o++) {
      const Index first = std::max<Index>(mine.start - o * length, 0);
      const Index stop = std::min(mine.stop - o * length, length);
      for (Index n = 0; n < count; n++)
        if (first <= places[n] && places[n] < stop)
          std::memcpy(table + (o * length + places[n]) * bytes, rows + (o * count + n) * bytes,
                      bytes);
    }
  });
}

// A counting sort. The positions that name place p are then those of `order` from `starts[p]` to
// `starts[p + 1]`, in their own order. `starts` has room for length + 2.
template <class>
void group_places(Chunk, const Index* places, Index count, Index length, Index skipped,
                  Index* starts, Index* order) {
  auto is_used = [=](Index place) { return 0 <= place && place < length && place != skipped; };
  std::fill_n(starts, length + 2, 0);
  for (Index n = 0; n < count; n++)
    if (is_used(places[n])) starts[places[n] + 2]++;
  std::partial_sum(starts, starts + length + 2, starts);
  for (Index n = 0; n < count; n++)
    if (is_used(places[n])) order[starts[places[n] + 1]++] = n;
}

// The KINDS of ../../rows.py.
enum Combining { BY_SUM, BY_PRODUCT, BY_MAXIMUM, BY_MINIMUM };

// Floats are combined as doubles, so a long sum needs no blocks. Integers wrap around.
template <class T>
void combine_rows(Chunk chunk, const T* rows, const Index* starts, const Index* order, T* table,
                  Index outer, Index length, Index count, Index inner, Index kind, Index adds) {
  using Wide = std::conditional_t<std::is_integral_v<T>, std::uint64_t, double>;
  constexpr Index BLOCK = 256;
  const Range mine = chunk.share_of(outer * length);
  auto combine = [&](auto join) INLINED {
    Wide totals[BLOCK];
    for (Index at = mine.start, o = at / length, place = at % length; at < mine.stop; at++) {
      const Index *first = order + starts[place], *last = order + starts[place + 1];
      for (Index start = 0; start < inner; start += BLOCK) {
        const Index width = std::min(BLOCK, inner - start);
        const T* terms = rows + o * count * inner + start;
        T* to = table + at * inner + start;
        if (first == last) std::fill_n(totals, width, 0);
        else std::copy_n(terms + *first * inner, width, totals);
        for (const Index* n = first + (first < last); n < last; n++)
          for (Index i = 0; i < width; i++) totals[i] = join(totals[i], terms[*n * inner + i]);
        for (Index i = 0; i < width; i++)
          to[i] = adds ? T(Wide(to[i]) + T(totals[i])) : T(totals[i]);
      }
      if (++place == length) place = 0, o++;
    }
  };
  if (kind == BY_SUM) combine([](Wide a, T b) { return a + b; });
  else if (kind == BY_PRODUCT) combine([](Wide a, T b) { return a * b; });
  else if (kind == BY_MAXIMUM) combine([](Wide a, T b) { return a != a || T(a) > b ? a : b; });
  else combine([](Wide a, T b) { return a != a || T(a) < b ? a : b; });
}
