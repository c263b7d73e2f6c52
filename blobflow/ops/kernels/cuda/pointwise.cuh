// Functions that elementwise formulas may use, with NumPy's answers where C has others or none.

// Fails the task, and gives -1 to go on with.
#define FAULT(kind, value, bound) (report_fault(report, kind, value, bound), A(-1))

template <class X> struct is_float { static constexpr bool value = X(0.5) != X(0) && X(0.5) != X(1); };

template <class X> INLINE X maximum(X a, X b) { return a > b || a != a ? a : b; }
template <class X> INLINE X minimum(X a, X b) { return a < b || a != a ? a : b; }

template <class X> INLINE X power(X base, X exponent) {
  if constexpr (is_float<X>::value) {
    return pow(base, exponent);
  } else {
    if (exponent < 0) return base == 1 || base == X(-1) ? (exponent & 1 ? base : X(1)) : X(0);
    X result = 1;
    for (u64 rest = exponent; rest > 0; rest >>= 1, base *= base)
      if (rest & 1) result *= base;
    return result;
  }
}

// With the sign of the divisor.
template <class X> INLINE X modulo(X a, X b) {
  X rest;
  if constexpr (is_float<X>::value) rest = fmod(a, b);
  else rest = b == 0 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class X> INLINE X floor_divide(X a, X b) {
  if constexpr (is_float<X>::value) {
    X rest = fmod(a, b);
    return b == 0 ? a / b : rint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
  } else {
    return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
  }
}
