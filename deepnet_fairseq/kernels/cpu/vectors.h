// Vectors as wide as the CPU's, in the compiler's portable notation.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

// Tests set this, to run another CPU's width.
#ifndef LANES
#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
#endif

#define INLINE inline __attribute__((always_inline))

using Index = int64_t;
typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));
// The upper half of a float's bits.
using BFloat16 = uint16_t;

// Fewer numbers than this are not worth waking a second thread for.
constexpr Index PARALLEL_SIZE = 1 << 14;

INLINE Index round_up(Index size, Index multiple) {
  return (size + multiple - 1) / multiple * multiple;
}

INLINE Floats splat(float x) { return x - Floats{}; }

INLINE Ints lane_numbers() {
#if LANES == 16
  return Ints{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
#elif LANES == 8
  return Ints{0, 1, 2, 3, 4, 5, 6, 7};
#else
  return Ints{0, 1, 2, 3};
#endif
}

// The lanes from `count` on are `filler`.
INLINE Floats first_lanes(Floats x, int count, float filler = 0) {
  return count == LANES ? x : lane_numbers() < count ? x : splat(filler);
}

INLINE Floats load(const float* from, int count = LANES) {
  Floats x = {};
  std::memcpy(&x, from, count * sizeof(float));
  return x;
}

INLINE Floats load(const BFloat16* from, int count = LANES) {
  Halves x = {};
  std::memcpy(&x, from, count * sizeof(BFloat16));
  return (Floats)(__builtin_convertvector(x, Words) << 16);
}

INLINE void store(float* to, Floats x, int count = LANES) {
  std::memcpy(to, &x, count * sizeof(float));
}

// For rows that are mostly shorter than a vector, where `store` would call memcpy.
INLINE void store_few(float* to, Floats x, int count) {
#pragma GCC unroll 16
  for (int i = 0; i < LANES; i++)
    if (i < count) to[i] = x[i];
}

// The upper half is the nearest bfloat16, with ties to even, as in torch.
INLINE Words rounded_bits(Floats x) {
  // The carry could turn a NaN into 0.
  return x == x ? (Words)x + 0x7FFF + ((Words)x >> 16 & 1) : Words{} + 0x7FC00000;
}

INLINE void store(BFloat16* to, Floats x, int count = LANES) {
  Halves halves = __builtin_convertvector(rounded_bits(x) >> 16, Halves);
  std::memcpy(to, &halves, count * sizeof(BFloat16));
}

// For a vector that is used several times. GCC would load it again for each use.
template <typename Vector>
INLINE Vector in_register(Vector x) {
#if LANES == 16 && defined(__AVX512F__) || LANES == 8 && defined(__AVX__)
  asm("" : "+v"(x));
#endif
  return x;
}

// Calls work(start, count) for each vector of `size` numbers. Only the last count is not LANES.
template <typename Work>
INLINE void each_vector(Index size, Work work) {
  Index start = 0;
  for (; start + LANES <= size; start += LANES) work(start, LANES);
  if (start < size) work(start, int(size - start));
}
#define VECTOR(start, count) [&](Index start, int count) __attribute__((always_inline))

INLINE Floats larger(Floats a, Floats b) { return a > b ? a : b; }
INLINE Floats smaller(Floats a, Floats b) { return a < b ? a : b; }

// The lanes that `order` names, where those of `b` count on from those of `a`.
INLINE Floats shuffled(Floats a, Floats b, Ints order) {
#ifdef __clang__
  Floats result;
  for (int i = 0; i < LANES; i++) result[i] = order[i] < LANES ? a[order[i]] : b[order[i] - LANES];
  return result;
#else
  return __builtin_shuffle(a, b, order);
#endif
}

// Joins the lanes in pairs, so that each step is one shuffle.
template <typename Join>
INLINE float across(Floats x, Join join) {
#pragma GCC unroll 4
  for (int distance = LANES / 2; distance > 0; distance /= 2) {
    x = join(x, shuffled(x, x, lane_numbers() ^ distance));
  }
  return x[0];
}

INLINE float sum(Floats x) {
  return across(x, [](Floats a, Floats b) { return a + b; });
}

// e^x for x <= 0, as 2^n e^r with a Taylor series for the small r. It keeps a NaN.
INLINE Floats exponential(Floats x) {
  // Adding this leaves the nearest whole number in the lowest bits.
  constexpr float ROUNDER = 3 << 22;
  Floats shifted = x * float(M_LOG2E) + ROUNDER, n = shifted - ROUNDER;
  // ln 2 in two parts, of which the first has an exact product with n.
  constexpr float COARSE = 355.0 / 512, FINE = M_LN2 - COARSE;
  Floats r = x - n * COARSE - n * FINE, series = splat(1.0f / 720);
  for (float term : {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) series = series * r + term;
  Floats power = (Floats)(((Words)shifted + 127) << 23);
  // Far above the subnormal numbers, which would slow every product that meets them.
  return x < -60.0f ? Floats{} : series * power;
}

INLINE Floats sigmoid(Floats x) {
  Floats small = exponential(smaller(x, -x));
  return (x < 0 ? small : splat(1)) / (1 + small);
}

INLINE float dot(const float* a, const float* b, Index size) {
  // Two sums, as each addition has to wait for the one before.
  Floats even = {}, odd = {};
  Index i = 0;
  for (; i + 2 * LANES <= size; i += 2 * LANES)
    even += load(a + i) * load(b + i), odd += load(a + i + LANES) * load(b + i + LANES);
  each_vector(size - i, VECTOR(k, lanes) {
    even += load(a + i + k, lanes) * load(b + i + k, lanes);
  });
  return sum(even + odd);
}

INLINE float inverse_rms(const float* x, Index size, float epsilon) {
  return 1 / std::sqrt(dot(x, x, size) / size + epsilon);
}

// The dropout of kernels/noise.py, from its four integers.
struct Noise {
  uint32_t first_salt, second_salt;
  int32_t threshold, filler;

  INLINE Floats factors(Words index) const {
    Words mixed = (index ^ first_salt) * 0x7FEB352Du;
    mixed = (mixed ^ mixed >> 15 ^ second_salt) * 0x846CA68Bu;
    return (Ints)(mixed >> 16) >= threshold ? splat(65536.0f / (65536 - threshold)) : Floats{};
  }

  INLINE Floats factors_from(Index first) const {
    return factors((Words)lane_numbers() + uint32_t(first));
  }
};
