// A narrow linear map for training, with any bias, ReLU, dropout and skip path.
//
// A library would spend a quarter of its time on copying such small matrices into its own layout.
#include "blocks.h"
#include "pairs.h"

constexpr Index BLOCK = 96;

// x is (rows, width), `weight` (outputs, width), and y (rows, outputs).
extern "C" void linear(
    Index rounds, const float* x, Index rows, Index width, Index outputs, const float* weight,
    const Noise* given, Index first_index, const float* bias, Index has_relu, const float* skip,
    double alpha, float* y) {
  const Noise noise = given ? *given : Noise{};
  Floats floor = splat(has_relu ? 0 : -INFINITY);
  auto run = [&](auto way) {
    Scratch weight_memory, turned_memory, input_memory;
    Index inner = way.inner(width);
    auto weights = way.along(weight_memory, {weight, width}, outputs, width);
    auto by_input = turned_memory.transposed(weights, outputs, inner);
    each_block<BLOCK>(rows, [&](Index first, Index count) {
      Left in = as_is(way.along(input_memory, {x + first * width, width}, count, width));
      multiply_and(in, by_input, count, inner, outputs, FINISH(row, column, sums, lanes) {
        if (bias) sums += load(bias + column, lanes);
        Index place = (first + row) * outputs + column;
        sums = larger(floor, sums);
        if (given) sums *= noise.factors_from(first_index + place);
        if (skip) sums += float(alpha) * load(skip + place, lanes);
        store(y + place, sums, lanes);
      }, way);
    });
  };
#pragma omp parallel if (rows * outputs > PARALLEL_SIZE)
  rounds ? run(InPairs{}) : run(InFloats{});
}

// Writes `x_grad`, and adds to `weight_grad` and any `bias_grad`. After a ReLU it needs `y`.
extern "C" void linear_backward(
    Index rounds, const float* x, Index rows, Index width, Index outputs, const float* weight,
    const Noise* given, Index first_index, const float* y, const float* y_grad, const float* skip,
    double alpha, float* x_grad, float* weight_grad, float* bias_grad) {
  const Noise noise = given ? *given : Noise{};
  SharedSum weight_sum(weight_grad, outputs * width), bias_sum(bias_grad, outputs);
  auto run = [&](auto way) {
    float *own_weights = weight_sum.own(), *own_biases = bias_sum.own();
    Scratch weight_memory, input_memory, grad_memory, left_memory;
    auto by_output = way.down(weight_memory, {weight, width}, outputs, width);
    each_block<BLOCK>(rows, [&](Index first, Index count) {
      // The spare vector keeps a column's rows from all falling into one set of the cache.
      Rows<float> grad = grad_memory.rows(count, outputs + LANES);
      for (Index row = 0, start = first * outputs; row < count; row++, start += outputs)
        each_vector(outputs, VECTOR(i, lanes) {
          Floats own = load(y_grad + start + i, lanes);
          if (y) own = load(y + start + i, lanes) > 0 ? own : Floats{};
          if (given) own *= noise.factors_from(first_index + start + i);
          store(grad[row] + i, own);
          if (bias_grad) store(own_biases + i, load(own_biases + i, lanes) + own, lanes);
        });
      Left left = as_is(way.along(left_memory, grad.constant(), count, outputs));
      auto to_input = FINISH(row, column, own, lanes) {
        Index place = (first + row) * width + column;
        if (skip) own += float(alpha) * load(skip + place, lanes);
        store(x_grad + place, own, lanes);
      };
      multiply_and(left, by_output, count, way.inner(outputs), width, to_input, way);
      left = turned(way.down(left_memory, grad.constant(), count, grad.stride));
      auto inputs = way.down(input_memory, {x + first * width, width}, count, width);
      auto to_weights = added_to({own_weights, width});
      multiply_and(left, inputs, outputs, way.inner(count), width, to_weights, way);
    });
  };
#pragma omp parallel if (rows * outputs > PARALLEL_SIZE)
  rounds ? run(InPairs{}) : run(InFloats{});
}
