// Products of numbers that are rounded to bfloat16, with sums in float32.
//
// One instruction takes two such numbers from each lane, so a matrix of pairs passes for one of
// floats with half the inner size. Number j along that axis shares a lane with number j + LANES.
#pragma once

#if defined(__AVX512BF16__)
#include <immintrin.h>
#endif

#include "matrices.h"

struct InPairs {
  static Index inner(Index size) { return round_up(size, 2 * LANES) / 2; }

  static INLINE Floats add_product(Floats sums, const float* left, Floats right) {
    uint32_t bits;
    std::memcpy(&bits, left, sizeof bits);
    Words a = Words{} + bits, b = (Words)right;
#if LANES == 16 && defined(__AVX512BF16__)
    return _mm512_dpbf16_ps(sums, (__m512bh)a, (__m512bh)b);
#else
    sums += (Floats)(a & 0xFFFF0000) * (Floats)(b & 0xFFFF0000);
    return sums + (Floats)(a << 16) * (Floats)(b << 16);
#endif
  }

  // `from`, (count, width), for a product that sums along its rows.
  static Rows<const float> along(
      Scratch& memory, Rows<const float> from, Index count, Index width) {
    Rows<float> to = memory.rows(count, inner(width));
    for (Index row = 0; row < count; row++) {
      const float* x = from[row];
      Index i = 0;
      for (; i + 2 * LANES <= width; i += 2 * LANES)
        store(to[row] + i / 2, paired(load(x + i), load(x + i + LANES)));
      if (Index first = std::min<Index>(width - i, LANES))
        store(to[row] + i / 2, paired(load(x + i, first), load(x + i + first, width - i - first)));
    }
    return to.constant();
  }

  // The same for a product that sums down its columns.
  static Rows<const float> down(Scratch& memory, Rows<const float> from, Index count, Index width) {
    Rows<float> to = memory.rows(inner(count), width);
    for (Index pair = 0; pair < inner(count); pair++) {
      Index row = pair + pair / LANES * LANES;
      each_vector(width, VECTOR(i, lanes) {
        auto of = [&](Index own) { return own < count ? load(from[own] + i, lanes) : Floats{}; };
        store(to[pair] + i, paired(of(row), of(row + LANES)));
      });
    }
    return to.constant();
  }

 private:
  static INLINE Floats paired(Floats low, Floats high) {
    return (Floats)(rounded_bits(low) >> 16 | (rounded_bits(high) & 0xFFFF0000));
  }
};
