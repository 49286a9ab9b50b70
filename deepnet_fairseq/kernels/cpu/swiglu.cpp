// SwiGLU with any dropout. x is (rows, 2, width): each row's values, and then its gates.
#include "vectors.h"

// Without `y_grad` it writes y, (rows, width), to `result`. With one, it writes x's gradient.
extern "C" void swiglu(
    const float* x, Index rows, Index width, const Noise* given, const float* y_grad,
    float* result) {
  const Noise noise = given ? *given : Noise{};
#pragma omp parallel for if (rows * width > PARALLEL_SIZE)
  for (Index row = 0; row < rows; row++)
    each_vector(width, VECTOR(i, lanes) {
      Index out = row * width + i, in = out + row * width;
      Floats value = load(x + in, lanes), gate = load(x + in + width, lanes), open = sigmoid(gate);
      Floats kept = given ? open * noise.factors_from(out) : open;
      if (!y_grad) return store(result + out, value * gate * kept, lanes);
      kept *= load(y_grad + out, lanes);
      store(result + in, gate * kept, lanes);
      store(result + in + width, value * kept * (1 + gate * (1 - open)), lanes);
    });
}
