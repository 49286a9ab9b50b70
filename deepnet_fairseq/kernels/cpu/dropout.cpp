// The dropout of kernels/noise.py. Its backward pass is the same product, on the gradient.
#include "vectors.h"

extern "C" void drop(
    Index is_bfloat16, const void* x, Index size, const Noise* given, Index first_index, void* y) {
  auto run = [&](auto number) {
    using T = decltype(number);
#pragma omp parallel for if (size > PARALLEL_SIZE)
    for (Index start = 0; start < size; start += 1024) {
      const Noise noise = *given;
      const T* from = (const T*)x + start;
      T* to = (T*)y + start;
      each_vector(std::min<Index>(1024, size - start), VECTOR(i, lanes) {
        store(to + i, load(from + i, lanes) * noise.factors_from(first_index + start + i), lanes);
      });
    }
  };
  is_bfloat16 ? run(BFloat16{}) : run(float{});
}
