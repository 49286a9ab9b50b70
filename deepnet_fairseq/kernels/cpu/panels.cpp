// A linear map in float32, whose weights were laid out once in the order in which they are read.
#include "matrices.h"

// A panel has the weights of as many outputs as one tile of a product.
constexpr Index PANEL = LANES == 16 ? 64 : 2 * LANES;
// This many inputs stay in the cache while all weights pass.
constexpr Index BLOCK_SIZE = 1 << 18;

// Lays out `weight`, (outputs, width), in `panels`, which has room for outputs padded to 64.
extern "C" void make_panels(const float* weight, Index outputs, Index width, float* panels) {
#pragma omp parallel
  {
    Scratch memory;
#pragma omp for
    for (Index column = 0; column < outputs; column += PANEL) {
      Index count = std::min(PANEL, outputs - column);
      auto by_input = memory.transposed({weight + column * width, width}, count, width);
      for (Index k = 0; k < width; k++)
        std::copy_n(by_input[k], count, panels + column * width + k * PANEL);
    }
  }
}

// x is (rows, width) and y (rows, outputs).
extern "C" void linear_in_panels(
    const float* x, Index rows, Index width, const float* panels, const float* bias, Index outputs,
    float* y) {
  Index block = round_up(BLOCK_SIZE / width + 1, 6);
#pragma omp parallel if (rows * width * outputs > 16 * PARALLEL_SIZE)
  for (Index first = 0; first < rows; first += block) {
#pragma omp for nowait
    for (Index start = 0; start < outputs; start += PANEL) {
      Index count = std::min(block, rows - first), columns = std::min(PANEL, outputs - start);
      Rows<float> out{y + first * outputs + start, outputs};
      Rows<const float> panel{panels + start * width, PANEL};
      Left in{x + first * width, width, 1};
      multiply_and(in, panel, count, width, columns, FINISH(row, column, sums, lanes) {
        store(out[row] + column, bias ? sums + load(bias + start + column, lanes) : sums, lanes);
      });
    }
  }
}
