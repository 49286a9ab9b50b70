// Products of matrices that fit in the cache, and so need no packing.
#pragma once

#include <type_traits>
#include <vector>

#include "vectors.h"

template <typename T>
struct Rows {
  T* data;
  Index stride;
  T* operator[](Index row) const { return data + row * stride; }
  Rows from(Index row, Index column) const { return {data + row * stride + column, stride}; }
  Rows<const T> constant() const { return {data, stride}; }
};

// Swaps the corners of ever larger squares.
INLINE void transpose(Floats (&square)[LANES]) {
#pragma GCC unroll 4
  for (int size = 1; size < LANES; size *= 2) {
    Ints lanes = lane_numbers(), order = (lanes & size) == 0 ? lanes : lanes - size + LANES;
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++) {
      if (i & size) continue;
      Floats upper = square[i], lower = square[i + size];
      square[i] = shuffled(upper, lower, order);
      square[i + size] = shuffled(upper, lower, order + size);
    }
  }
}

// A thread's memory for one matrix, in rows of whole vectors.
class Scratch {
  std::vector<float> memory;

 public:
  Rows<float> rows(Index count, Index width) {
    Index stride = round_up(width, LANES);
    if (Index(memory.size()) < count * stride) memory.resize(count * stride);
    return {memory.data(), stride};
  }

  // `from` itself if it is float32 in whole vectors, and else such a copy.
  template <typename T>
  Rows<const float> readable(Rows<const T> from, Index count, Index width) {
    if constexpr (std::is_same_v<T, float>)
      if (width % LANES == 0) return from;
    Rows<float> to = rows(count, width);
    for (Index row = 0; row < count; row++)
      each_vector(width, VECTOR(i, lanes) { store(to[row] + i, load(from[row] + i, lanes)); });
    return {to.data, to.stride};
  }

  Rows<const float> transposed(Rows<const float> from, Index count, Index width) {
    Rows<float> to = rows(width, count);
    for (Index row = 0; row < count; row += LANES)
      each_vector(width, VECTOR(column, lanes) {
        Floats square[LANES];
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
          square[i] = load(from[std::min(row + i, count - 1)] + column, lanes);
        transpose(square);
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
          if (i < lanes) store(to[column + i] + row, square[i]);
      });
    return {to.data, to.stride};
  }
};

// The left side of a product, whose numbers are read one by one and so may lie either way.
struct Left {
  const float* data;
  Index row_stride, inner_stride;
};

template <typename T>
Left as_is(Rows<T> rows) { return {rows.data, rows.stride, 1}; }
template <typename T>
Left turned(Rows<T> rows) { return {rows.data, 1, rows.stride}; }

// A way to multiply, as is `InPairs`, which says what each part is for.
struct InFloats {
  static Index inner(Index size) { return size; }
  static INLINE Floats add_product(Floats sums, const float* left, Floats right) {
    return sums + *left * right;
  }
  static Rows<const float> along(Scratch&, Rows<const float> from, Index, Index) { return from; }
  static Rows<const float> down(Scratch& memory, Rows<const float> from, Index count, Index width) {
    return memory.readable(from, count, width);
  }
};

// One tile of a product, whose sums stay in registers.
template <typename Way, int ROWS, int VECTORS, typename Finish>
INLINE void multiply_tile(
    Left left, Rows<const float> right, Index row, Index column, Index inner, int last_lanes,
    Finish finish) {
  const float* from = left.data + row * left.row_stride;
  Floats sums[ROWS][VECTORS] = {};
  for (Index k = 0; k < inner; k++, from += left.inner_stride) {
    Floats factors[VECTORS];
    for (int v = 0; v < VECTORS; v++) factors[v] = in_register(load(right[k] + column + v * LANES));
    for (int r = 0; r < ROWS; r++)
      for (int v = 0; v < VECTORS; v++)
        sums[r][v] = Way::add_product(sums[r][v], from + r * left.row_stride, factors[v]);
  }
#pragma GCC unroll 8
  for (int r = 0; r < ROWS; r++)
#pragma GCC unroll 4
    for (int v = 0; v < VECTORS; v++)
      finish(row + r, column + v * LANES, sums[r][v], v + 1 < VECTORS ? LANES : last_lanes);
}

template <typename Way, int VECTORS, typename Finish>
INLINE void multiply_columns(
    Left left, Rows<const float> right, Index rows, Index column, Index inner, int last_lanes,
    Finish finish) {
  Index row = 0;
  for (; row + 6 <= rows; row += 6)
    multiply_tile<Way, 6, VECTORS>(left, right, row, column, inner, last_lanes, finish);
  if (row + 4 <= rows)
    multiply_tile<Way, 4, VECTORS>(left, right, row, column, inner, last_lanes, finish), row += 4;
  if (row + 2 <= rows)
    multiply_tile<Way, 2, VECTORS>(left, right, row, column, inner, last_lanes, finish), row += 2;
  if (row < rows)
    multiply_tile<Way, 1, VECTORS>(left, right, row, column, inner, last_lanes, finish);
}

// Calls finish(row, column, vector, its lanes) for all of left, (rows, inner), times right,
// (inner, columns). The rows of `right` must be whole vectors.
template <typename Finish, typename Way = InFloats>
__attribute__((noinline)) void multiply_and(
    Left left, Rows<const float> right, Index rows, Index inner, Index columns, Finish finish,
    Way = {}) {
  Index column = 0;
  // Only AVX-512 has the registers for this.
  if constexpr (LANES == 16)
    for (; column + 4 * LANES <= columns; column += 4 * LANES)
      multiply_columns<Way, 4>(left, right, rows, column, inner, LANES, finish);
  for (; column + 2 * LANES <= columns; column += 2 * LANES)
    multiply_columns<Way, 2>(left, right, rows, column, inner, LANES, finish);
  each_vector(columns - column, VECTOR(i, lanes) {
    multiply_columns<Way, 1>(left, right, rows, column + i, inner, lanes, finish);
  });
}
#define FINISH(row, column, x, lanes) \
  [=](Index row, Index column, Floats x, int lanes) __attribute__((always_inline))

INLINE auto added_to(Rows<float> total) {
  return FINISH(row, column, x, lanes) {
    store(total[row] + column, load(total[row] + column, lanes) + x, lanes);
  };
}

template <typename T>
void multiply(
    Rows<T> out, Left left, Rows<const float> right, Index rows, Index inner, Index columns) {
  multiply_and(left, right, rows, inner, columns, FINISH(row, column, x, lanes) {
    store(out[row] + column, x, lanes);
  });
}
