// Builds the kernels once for each instruction set, and finds those that this processor can run.

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <limits>
#include <memory>
#include <numeric>
#include <type_traits>
#include <utility>
#include <vector>

using Index = std::int64_t;

struct Range {
  Index start, stop;
};

// As in calling.py.
constexpr Index GAP_BETWEEN_SUMS = 32;

// Bad input that a kernel has found: the arguments of `error_for` in devices/kernel_faults.py.
struct Report {
  Index fault = 0, value = 0, bound = 0;
};

struct Chunk {
  Index index, count;
  Report* report;  // only a kernel of one chunk may write it
  Range share_of(Index total) const { return {total * index / count, total * (index + 1) / count}; }

  // This chunk's row in an array from `partial_sums`.
  template <class T>
  T* own(T* parts, Index size) const {
    return parts + index * (size + GAP_BETWEEN_SUMS);
  }

  template <class T>
  void clear(T* parts, Index size) const {
    std::fill_n(own(parts, size), size, T(0));
  }
};

union Word {
  void* pointer;
  Index integer;
  double real;
};

using Entry = void (*)(Chunk, const Word*);

// `signature` has a letter for each parameter after the Chunk: see `letter`.
struct Kernel {
  const char* name;
  const char* signature;
  Entry float32, float64;
};

// Floats that are read or written, other memory likewise, an integer, a double.
template <class P>
constexpr char letter() {
  using Target = std::remove_pointer_t<P>;
  if (!std::is_pointer_v<P>) return std::is_integral_v<P> ? 'i' : 'd';
  if (std::is_floating_point_v<Target>) return std::is_const_v<Target> ? 'r' : 'w';
  return std::is_const_v<Target> ? 'R' : 'W';
}

template <class P>
P unpack(Word word) {
  if constexpr (std::is_pointer_v<P>) return static_cast<P>(word.pointer);
  else if constexpr (std::is_integral_v<P>) return word.integer;
  else return word.real;
}

template <auto function>
struct Adapter;

template <class... P, void (*function)(Chunk, P...)>
struct Adapter<function> {
  static constexpr char signature[] = {letter<P>()..., 0};

  template <std::size_t... I>
  static void call(Chunk chunk, const Word* words, std::index_sequence<I...>) {
    function(chunk, unpack<P>(words[I])...);
  }
  static void enter(Chunk chunk, const Word* words) {
    call(chunk, words, std::index_sequence_for<P...>{});
  }
};

#define ENTRY(function) Adapter<function>::enter
#define KERNEL(name) \
  {#name, Adapter<name<float>>::signature, ENTRY(name<float>), ENTRY(name<double>)}
#define INLINE inline __attribute__((always_inline))
#define NOT_INLINE __attribute__((noinline))
#define INLINED __attribute__((always_inline))  // for a lambda
#define PRAGMA(text) _Pragma(#text)
#define UNROLLED(i, count) PRAGMA(GCC unroll 16) for (int i = 0; i < (count); i++)

#ifdef __clang__
#define BEGIN_TARGET(features) \
  PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#define SHUFFLE __builtin_shufflevector
#else
#define BEGIN_TARGET(features) PRAGMA(GCC push_options) PRAGMA(GCC target(features))
#define END_TARGET PRAGMA(GCC pop_options)
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, decltype(a < b){__VA_ARGS__})
#endif

// Each thread's room for the packed operands or the registers of one chunk.
constexpr Index SCRATCH_BYTES = 512 << 10;

NOT_INLINE static void* thread_scratch() {
  static thread_local char bytes[SCRATCH_BYTES + 64];
  return bytes + -reinterpret_cast<std::uintptr_t>(bytes) % 64;
}

#include "interpreter.hpp"
#include "launch_list.hpp"

// Both lists end with a null name.
struct Build {
  const Kernel* kernels;
  const Operation* operations;
};

namespace baseline {
constexpr int VECTOR_BYTES = 16;
#ifdef __aarch64__
constexpr int TILE_VECTORS = 4;  // it has twice the registers
#else
constexpr int TILE_VECTORS = 2;
#endif
#include "kernels.hpp"
}  // namespace baseline

#ifdef __x86_64__
BEGIN_TARGET("avx2,fma")
namespace avx2 {
constexpr int VECTOR_BYTES = 32, TILE_VECTORS = 2;
#include "kernels.hpp"
}  // namespace avx2
END_TARGET

BEGIN_TARGET("avx2,fma,avx512f,avx512vl,avx512bw,avx512dq")
namespace avx512 {
constexpr int VECTOR_BYTES = 64, TILE_VECTORS = 2;
#include "kernels.hpp"
}  // namespace avx512
END_TARGET
#endif

// Null, if this processor cannot run such code.
static const Build* build_for(const char* instruction_set) {
#ifdef __x86_64__
  __builtin_cpu_init();
#define HAS __builtin_cpu_supports
  bool has_avx2 = HAS("avx2") && HAS("fma");
  bool has_avx512 = HAS("avx512f") && HAS("avx512vl") && HAS("avx512bw") && HAS("avx512dq");
#undef HAS
  if (has_avx2 && !std::strcmp(instruction_set, "avx2")) return &avx2::BUILD;
  if (has_avx2 && has_avx512 && !std::strcmp(instruction_set, "avx512")) return &avx512::BUILD;
#endif
  return std::strcmp(instruction_set, "baseline") ? nullptr : &baseline::BUILD;
}
