// Rotary positions. x is (rows, heads, 2, half), and the waves are (rows, half).
#include "vectors.h"

// A `direction` of -1 turns back, which is the backward pass.
extern "C" void turn(
    const float* x, Index rows, Index heads, Index half, const float* cosines, const float* sines,
    Index direction, float* y) {
#pragma omp parallel for if (rows * heads * half > PARALLEL_SIZE)
  for (Index row = 0; row < rows; row++)
    each_vector(half, VECTOR(i, lanes) {
      Floats cosine = load(cosines + row * half + i, lanes);
      Floats sine = load(sines + row * half + i, lanes) * float(direction);
      for (Index head = 0; head < heads; head++) {
        Index place = (row * heads + head) * 2 * half + i;
        Floats first = load(x + place, lanes), second = load(x + place + half, lanes);
        store(y + place, first * cosine - second * sine, lanes);
        store(y + place + half, second * cosine + first * sine, lanes);
      }
    });
}
