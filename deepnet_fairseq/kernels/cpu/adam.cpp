// The step of kernels/adam.py, in one pass over its buffers.
#include "vectors.h"

// The buffers are (blocks, block), and `lr_scales` is (blocks,). It and `low` may be null.
extern "C" void adam_step(
    float* weights, float* gradient, float* mean, float* square, BFloat16* low,
    const float* lr_scales, const float* gradient_factor, const float* settings, Index blocks,
    Index block) {
  const float mean_rate = settings[0], square_rate = settings[1], eps = settings[2];
  const float step_size = settings[3], decay = settings[4], factor = *gradient_factor;
#pragma omp parallel for if (blocks * block > PARALLEL_SIZE)
  for (Index b = 0; b < blocks; b++) {
    float scale = lr_scales ? lr_scales[b] : 1;
    each_vector(block, VECTOR(offset, lanes) {
      Index i = b * block + offset;
      Floats grad = load(gradient + i, lanes) * factor, weight = load(weights + i, lanes);
      Floats first = load(mean + i, lanes), second = load(square + i, lanes), root;
      first += mean_rate * (grad - first);
      second += square_rate * (grad * grad - second);
      for (int lane = 0; lane < LANES; lane++) root[lane] = std::sqrt(second[lane]);
      weight -= scale * (decay * weight + step_size * first / (root + eps));
      store(mean + i, first, lanes), store(square + i, second, lanes);
      store(weights + i, weight, lanes), store(gradient + i, Floats{}, lanes);
      if (low) store(low + i, weight, lanes);
    });
  }
}
