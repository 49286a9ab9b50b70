// A linear map with int8 weights, on inputs that are rounded to 256 levels, row by row.
#include <memory>

#include "vectors.h"

#if defined(__AVX2__)
#include <immintrin.h>
#endif

namespace {

// As in int8.py: a panel has this many outputs' weights, in turns of four inputs each.
constexpr Index PANEL = 16;
// A tile of sums fills half of the registers.
constexpr int ROWS = 4, VECTORS = LANES == 16 ? 4 : 2;
constexpr Index COLUMNS = VECTORS * LANES;
// This many bytes of inputs stay in the cache while all weights pass.
constexpr Index BLOCK_BYTES = 1 << 17;

// Adds to each lane the products of its four unsigned and its four signed bytes.
INLINE Ints add_products(Ints sums, Ints inputs, Ints weights) {
#if LANES == 16 && defined(__AVX512VNNI__)
  return (Ints)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)inputs, (__m512i)weights);
#elif LANES == 16 && defined(__AVX512BW__)
  __m512i pairs = _mm512_maddubs_epi16((__m512i)inputs, (__m512i)weights);
  return sums + (Ints)_mm512_madd_epi16(pairs, _mm512_set1_epi16(1));
#elif LANES == 8 && defined(__AVXVNNI__)
  return (Ints)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)inputs, (__m256i)weights);
#elif LANES == 8 && defined(__AVX2__)
  __m256i pairs = _mm256_maddubs_epi16((__m256i)inputs, (__m256i)weights);
  return sums + (Ints)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
#else
  for (int shift = 0; shift < 32; shift += 8)
    sums += (inputs >> shift & 255) * ((Ints)((Words)weights << (24 - shift)) >> 24);
  return sums;
#endif
}

// A row's inputs are about low + step * level.
struct Range {
  float low, step;
};

Range round_row(const float* x, Index width, uint8_t* levels) {
  Floats lows = splat(x[0]), highs = lows, total = {};
  each_vector(width, VECTOR(i, lanes) {
    Floats own = first_lanes(load(x + i, lanes), lanes, x[0]);
    lows = smaller(lows, own), highs = larger(highs, own), total += own;
  });
  float low = across(lows, smaller), step = std::max(across(highs, larger) - low, 1e-30f) / 255;
  float inverse = 1 / step;
#pragma omp simd
  for (Index i = 0; i < width; i++) levels[i] = int32_t((x[i] - low) * inverse + 0.5f);
  // A NaN would otherwise be rounded to some level, and go unnoticed.
  return {std::isnan(sum(total)) ? NAN : low, step};
}

INLINE void sum_tile(
    const uint8_t* levels, const int8_t* panels, Index inner, Ints (&tile)[ROWS][VECTORS]) {
  Ints sums[ROWS][VECTORS] = {};
  for (Index k = 0; k < inner; k += 4) {
    Ints weights[VECTORS];
    for (int v = 0; v < VECTORS; v++) {
      const int8_t* panel = panels + v * LANES / PANEL * PANEL * inner;
      std::memcpy(&weights[v], panel + k * PANEL + v * LANES % PANEL * 4, sizeof(Ints));
      weights[v] = in_register(weights[v]);
    }
    for (int r = 0; r < ROWS; r++) {
      int32_t four;
      std::memcpy(&four, levels + r * inner + k, 4);
      for (int v = 0; v < VECTORS; v++)
        sums[r][v] = add_products(sums[r][v], Ints{} + four, weights[v]);
    }
  }
  std::memcpy(tile, sums, sizeof(sums));
}

}  // namespace

// x is (rows, width) and y (rows, outputs). `terms` is (3, padded): each output's scale, the sum
// of its weights, and its bias.
extern "C" void linear_int8(
    const float* x, Index rows, Index width, const int8_t* panels, const float* terms, Index padded,
    Index outputs, float* y) {
  Index inner = round_up(width, 4), block = round_up(BLOCK_BYTES / inner + 1, ROWS);
  auto levels = std::make_unique<uint8_t[]>(round_up(rows, ROWS) * inner);
  auto ranges = std::make_unique<Range[]>(rows);
#pragma omp parallel if (rows * width * outputs > 64 * PARALLEL_SIZE)
  {
#pragma omp for
    for (Index row = 0; row < rows; row++)
      ranges[row] = round_row(x + row * width, width, &levels[row * inner]);
    for (Index first = 0; first < rows; first += block) {
#pragma omp for nowait
      for (Index column = 0; column < outputs; column += COLUMNS) {
        const int8_t* own = panels + column / PANEL * PANEL * inner + column % PANEL * 4;
        for (Index row = first; row < std::min(first + block, rows); row += ROWS) {
          Ints tile[ROWS][VECTORS];
          sum_tile(&levels[row * inner], own, inner, tile);
          for (int r = 0; r < ROWS && row + r < rows; r++) {
            auto [low, step] = ranges[row + r];
            each_vector(std::min(COLUMNS, outputs - column), VECTOR(i, lanes) {
              const float* term = terms + column + i;
              Floats product = __builtin_convertvector(tile[r][i / LANES], Floats) * step;
              Floats result = product * load(term) + low * load(term + padded);
              store(y + (row + r) * outputs + column + i, result + load(term + 2 * padded), lanes);
            });
          }
        }
      }
    }
  }
}
