// A stable merge sort of the rows of a matrix. A thread takes a value, and works out where it goes.
// `values` may be null, if only their `origins` are wanted.

// NaN comes last.
INLINE bool is_before(T a, T b) { return a < b || (b != b && a == a); }

INLINE i64 my_element() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

// Sorts each `run` of a row, by counting what comes before each value.
KERNEL rank(const T* __restrict__ rows, T* __restrict__ values, i64* __restrict__ origins, i64 size,
            i64 length, i64 run) {
  i64 at = my_element(), column = at % length;
  if (at >= size) return;
  int own = column % run, count = min(run, length - (column - own)), place = 0;
  const T* others = rows + at - own;
  const T value = rows[at];
  for (int other = 0; other < count; ++other)
    place += other < own ? !is_before(value, others[other]) : is_before(others[other], value);
  if (values) values[at - own + place] = value;
  origins[at - own + place] = column;
}

// Merges each pair of sorted runs, by a search in the other one.
KERNEL merge(const T* __restrict__ runs, const i64* __restrict__ run_origins, T* __restrict__ values,
             i64* __restrict__ origins, i64 size, i64 length, i64 run) {
  i64 at = my_element(), column = at % length;
  if (at >= size) return;
  const bool is_second = column & run;
  const i64 row = at - column, other = (column ^ run) & -run;
  const T value = runs[at];
  i64 low = other, high = min(other + run, length);
  while (low < high) {
    i64 middle = (low + high) / 2;
    T rival = runs[row + middle];
    if (is_second ? !is_before(value, rival) : is_before(rival, value)) low = middle + 1;
    else high = middle;
  }
  const i64 place = at - (is_second ? run : 0) + low - other;
  if (values) values[place] = value;
  origins[place] = run_origins[at];
}
