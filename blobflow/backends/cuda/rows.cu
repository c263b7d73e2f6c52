// Moves rows between a table (outer, length, inner) and a selection (outer, count, inner).
// `keys` are place * count + position, sorted, with those that name no row at the end.
// `take` and `combine` count in vectors of WIDTH elements.

#ifndef WIDTH
#define WIDTH 1
#endif

constexpr int THREADS = 256;
typedef Pack<T, WIDTH> Vector;

INLINE i64 first_at_least(const u64* keys, i64 low, i64 high, u64 bound) {
  while (low < high) {
    i64 middle = (low + high) / 2;
    if (keys[middle] < bound) low = middle + 1;
    else high = middle;
  }
  return low;
}

// Where the keys of each place begin, and where those of the last one end.
KERNEL find_starts(const u64* keys, i64* starts, i64 count, i64 length) {
  i64 place = i64(blockIdx.x) * THREADS + threadIdx.x;
  if (place <= length) starts[place] = first_at_least(keys, 0, count, place * count);
}

KERNEL take(const T* table, const i64* places, T* out, i64 size, i64 count, i64 length, i64 inner) {
  i64 at = i64(blockIdx.x) * THREADS + threadIdx.x;
  if (at >= size) return;
  i64 row = at / inner, o = row / count, place = places[row - o * count];
  Vector found;
  if (u64(place) < u64(length)) found = ((const Vector*)table)[(o * length + place) * inner + at - row * inner];
  else UNROLL for (int k = 0; k < WIDTH; ++k) found.at[k] = cast<T>(FLOATING ? NOT_A_NUMBER : 0.f);
  ((Vector*)out)[at] = found;
}

KERNEL put(const T* rows, const u64* keys, T* table, i64 size, i64 count, i64 length, i64 inner) {
  i64 at = i64(blockIdx.x) * THREADS + threadIdx.x;
  if (at >= size) return;
  i64 i = at % inner, n = at / inner % count, o = at / inner / count;
  u64 place = keys[n] / count;
  if (place >= u64(length) || (n + 1 < count && keys[n + 1] / count == place)) return;
  table[(o * length + place) * inner + i] = rows[(o * count + keys[n] % count) * inner + i];
}

// `terms` and `places` are (outer, depth, inner), and no two columns name the same place.
// A thread takes a column, so it needs no sort to add in a fixed order.
KERNEL add_columns(const T* __restrict__ terms, const i64* __restrict__ places, A* __restrict__ sums,
                   i64 columns, i64 depth, i64 inner, i64 length) {
  i64 column = i64(blockIdx.x) * THREADS + threadIdx.x;
  if (column >= columns) return;
  i64 at = column / inner * depth * inner + column % inner;
  _Pragma("unroll 4") for (i64 n = 0; n < depth; ++n, at += inner)
    if (u64(places[at]) < u64(length)) sums[places[at]] += cast<A>(terms[at]);
}

#ifndef KIND
#define KIND 0
#endif

// By KIND a sum, a product, a maximum or a minimum, in which NaN wins.
INLINE A joined(A a, A b) {
  if (KIND < 2) return KIND ? a * b : a + b;
  return a != a || (KIND == 2 ? a > b : a < b) ? a : b;
}

INLINE void join(A (&total)[WIDTH], Vector term) {
  UNROLL for (int k = 0; k < WIDTH; ++k) total[k] = joined(total[k], cast<A>(term.at[k]));
}

// threadIdx.x picks a vector of the table, and the threads along y share its terms.
// BY_KEYS it picks one for each key instead, the first key of a place does the work, and there are
// no `starts`.
KERNEL BOUNDS(THREADS) combine(const T* rows, const u64* keys, const i64* starts, T* table, i64 size,
                               i64 count, i64 length, i64 inner) {
  __shared__ A parts[WIDTH][THREADS];
  i64 at = i64(blockIdx.x) * blockDim.x + threadIdx.x, terms = 0, target = 0;
  A total[WIDTH] = {};
  if (at < size) {
    i64 row = at / inner, o = row / (BY_KEYS ? count : length), own = row - o * (BY_KEYS ? count : length);
    u64 place = BY_KEYS ? keys[own] / count : own, lowest = place * count;
    i64 begin = BY_KEYS ? own : starts[own], end = BY_KEYS ? own : starts[own + 1];
    if (BY_KEYS && place < u64(length) && (own == 0 || keys[own - 1] < lowest)) {
      bool is_alone = own + 1 == count || keys[own + 1] >= lowest + count;
      end = is_alone ? own + 1 : first_at_least(keys, own, count, lowest + count);
    }
    target = (o * length + place) * inner + at - row * inner;
    if (begin < end) {
      i64 first = begin + threadIdx.y;
      const Vector* column = (const Vector*)rows + o * count * inner + (at - row * inner);
      terms = end - begin;
      if (first < end) unpack(total, column[(keys[first] - lowest) * inner]);
      _Pragma("unroll 4") for (i64 n = first + blockDim.y; n < end; n += blockDim.y)
        join(total, column[(keys[n] - lowest) * inner]);
    }
  }
  UNROLL for (int k = 0; k < WIDTH; ++k) parts[k][threadIdx.y * blockDim.x + threadIdx.x] = total[k];
  __syncthreads();
  if (at >= size || threadIdx.y || ((BY_KEYS || ADDS) && !terms)) return;
  for (int other = 1; other < blockDim.y && other < terms; ++other)
    UNROLL for (int k = 0; k < WIDTH; ++k) total[k] = joined(total[k], parts[k][other * blockDim.x + threadIdx.x]);
  if (ADDS) join(total, ((Vector*)table)[target]);  // which only a sum has
  ((Vector*)table)[target] = pack<T>(total);
}
