// LayerNorm and RMSNorm over rows of float32. An RMSNorm is not `centred`.
#include <vector>

#include "vectors.h"

// `moments` is (rows, 2): each row's mean, and the inverse of its deviation.
extern "C" void normalize(
    const float* x, Index rows, Index width, const float* gain, Index centred, float* moments,
    const float* bias, double eps, float* y) {
  float share = 1.0f / width;
#pragma omp parallel for if (rows * width > PARALLEL_SIZE)
  for (Index r = 0; r < rows; r++) {
    const float* row = x + r * width;
    Floats total = {}, squares = {};
    if (centred) each_vector(width, VECTOR(i, lanes) { total += load(row + i, lanes); });
    float mean = sum(total) * share;
    each_vector(width, VECTOR(i, lanes) {
      Floats own = first_lanes(load(row + i, lanes) - mean, lanes);
      squares += own * own;
    });
    float inverse = 1 / std::sqrt(sum(squares) * share + float(eps));
    moments[2 * r] = mean, moments[2 * r + 1] = inverse;
    each_vector(width, VECTOR(i, lanes) {
      Floats own = (load(row + i, lanes) - mean) * inverse * load(gain + i, lanes);
      store(y + r * width + i, bias ? own + load(bias + i, lanes) : own, lanes);
    });
  }
}

// Writes `x_grad`, with any `skipped` gradient added, and adds to the two others.
extern "C" void normalize_backward(
    const float* x, Index rows, Index width, const float* gain, Index centred, const float* moments,
    const float* y_grad, const float* skipped, float* x_grad, float* gain_total,
    float* bias_total) {
  // Fixed parts, so that the sums don't depend on the number of threads.
  constexpr Index PART = 64;
  Index parts = round_up(rows, PART) / PART, padded = round_up(width, LANES);
  std::vector<float> sums(parts * 2 * padded);
  float share = 1.0f / width;
#pragma omp parallel for if (rows * width > PARALLEL_SIZE)
  for (Index part = 0; part < parts; part++) {
    float *gain_grad = &sums[part * 2 * padded], *bias_grad = gain_grad + padded;
    for (Index r = part * PART; r < std::min(rows, (part + 1) * PART); r++) {
      const float *row = x + r * width, *grad = y_grad + r * width;
      float mean = moments[2 * r], inverse = moments[2 * r + 1];
      Floats total = {}, along = {};
      each_vector(width, VECTOR(i, lanes) {
        Floats unit = (load(row + i, lanes) - mean) * inverse, own = load(grad + i, lanes);
        store(gain_grad + i, load(gain_grad + i) + own * unit);
        store(bias_grad + i, load(bias_grad + i) + own);
        own *= load(gain + i, lanes);
        total += own, along += own * unit;
      });
      float shift = centred * sum(total) * share, slope = sum(along) * share * inverse;
      each_vector(width, VECTOR(i, lanes) {
        Floats own = load(grad + i, lanes) * load(gain + i, lanes) - shift;
        own = (own - (load(row + i, lanes) - mean) * slope) * inverse;
        if (skipped) own += load(skipped + r * width + i, lanes);
        store(x_grad + r * width + i, own, lanes);
      });
    }
  }
  for (Index kind = 0; kind < (bias_total ? 2 : 1); kind++)
    each_vector(width, VECTOR(i, lanes) {
      float* own = (kind ? bias_total : gain_total) + i;
      Floats total = {};
      for (Index part = 0; part < parts; part++)
        total += load(&sums[(part * 2 + kind) * padded + i]);
      store(own, load(own, lanes) + total, lanes);
    });
}
