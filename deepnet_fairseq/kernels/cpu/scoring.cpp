// QK-norm and rotary positions, on rows that hold their queries, then keys, then values.
//
// The gains are (width), and the waves are (rows, width / 2). Either kind can be missing.
#include "blocks.h"

namespace {

constexpr Index BLOCK = 96;

// A `direction` of -1 turns back, which is the backward pass.
INLINE void turn(float* head, Index half, const float* cosines, const float* sines, int direction) {
  each_vector(half, VECTOR(i, lanes) {
    Floats cosine = load(cosines + i, lanes), sine = load(sines + i, lanes) * float(direction);
    Floats first = load(head + i, lanes), second = load(head + half + i, lanes);
    store(head + i, first * cosine - second * sine, lanes);
    store(head + half + i, second * cosine + first * sine, lanes);
  });
}

}  // namespace

extern "C" void for_scoring(
    const float* x, Index rows, Index query_heads, Index key_heads, Index width,
    const float* query_gain, const float* key_gain, double eps, const float* cosines,
    const float* sines, float* y) {
  Index scored = query_heads + key_heads, heads = scored + key_heads, half = width / 2;
#pragma omp parallel for if (rows * heads * width > PARALLEL_SIZE)
  for (Index row = 0; row < rows; row++)
    for (Index head = 0; head < heads; head++) {
      const float* gain = head < query_heads ? query_gain : head < scored ? key_gain : nullptr;
      Index place = (row * heads + head) * width;
      float inverse = gain ? inverse_rms(x + place, width, eps) : 1;
      each_vector(width, VECTOR(i, lanes) {
        Floats own = load(x + place + i, lanes);
        store(y + place + i, gain ? own * inverse * load(gain + i, lanes) : own, lanes);
      });
      if (cosines && head < scored)
        turn(y + place, half, cosines + row * half, sines + row * half, 1);
    }
}

// Turns the result's `grad` into that of x, and adds to the gains' gradients.
extern "C" void for_scoring_backward(
    const float* x, Index rows, Index query_heads, Index key_heads, Index width,
    const float* query_gain, const float* key_gain, double eps, const float* cosines,
    const float* sines, float* grad, float* query_gain_grad, float* key_gain_grad) {
  Index scored = query_heads + key_heads, heads = scored + key_heads, half = width / 2;
  SharedSum query_sum(query_gain_grad, width), key_sum(key_gain_grad, width);
#pragma omp parallel if (rows * heads * width > PARALLEL_SIZE)
  {
    float *query_total = query_sum.own(), *key_total = key_sum.own();
    each_block<BLOCK>(rows, [&](Index first, Index count) {
      for (Index row = first; row < first + count; row++)
        for (Index head = 0; head < scored; head++) {
          const float* in = x + (row * heads + head) * width;
          float* own = grad + (row * heads + head) * width;
          if (cosines) turn(own, half, cosines + row * half, sines + row * half, -1);
          if (!query_gain) continue;
          const float* gain = head < query_heads ? query_gain : key_gain;
          float* total = head < query_heads ? query_total : key_total;
          float inverse = inverse_rms(in, width, eps);
          Floats along = {};
          each_vector(width, VECTOR(i, lanes) {
            Floats part = load(own + i, lanes) * load(in + i, lanes) * inverse;
            store(total + i, load(total + i, lanes) + part, lanes);
            along += part * load(gain + i, lanes);
          });
          float slope = sum(along) / width * inverse;
          each_vector(width, VECTOR(i, lanes) {
            Floats scaled = load(own + i, lanes) * load(gain + i, lanes);
            store(own + i, (scaled - load(in + i, lanes) * slope) * inverse, lanes);
          });
        }
    });
  }
}
