// Attention over short sentences, one head of one sentence at a time.
//
// The weights are held with a row for each key and a lane for each query, so that a softmax
// never has to work across a vector.
#include "matrices.h"

namespace {

// As in kernels/spans.py.
constexpr uint32_t DRAWS_A_QUERY = 4096;
constexpr Index CACHE_LINE = 64;

// One thread's work on one head of one sentence.
struct Head {
  Index queries, keys, width;
  Rows<const float> query, key, value;
  Rows<float> weights;
  Scratch own_query, own_key, own_value, own_weights, own_grad, own_weight_grads, sideways;

  template <typename T>
  void read(Rows<const T> from_query, Rows<const T> from_key, Rows<const T> from_value) {
    query = own_query.readable(from_query, queries, width);
    key = own_key.readable(from_key, keys, width);
    value = own_value.readable(from_value, keys, width);
  }

  // The product of each key's row of `left` with each query's row of `right`.
  Rows<float> pairings(Scratch& memory, Rows<const float> left, Rows<const float> right) {
    Rows<float> out = memory.rows(keys, queries);
    multiply(out, as_is(left), sideways.transposed(right, queries, width), keys, width, out.stride);
    return out;
  }

  // mask(key, first query) is added to a vector of scores.
  template <typename Mask>
  void weigh(Mask mask) {
    weights = pairings(own_weights, key, query);
    float scale = 1 / std::sqrt(float(width));
    for (Index i = 0; i < queries; i += LANES) {
      // Finite, so that a query with no key to see gets weights of 0.
      Floats peak = splat(-1e30f), total = {};
      for (Index j = 0; j < keys; j++) {
        Floats score = load(weights[j] + i) * scale + mask(j, i);
        store(weights[j] + i, score);
        peak = larger(peak, score);
      }
      for (Index j = 0; j < keys; j++) {
        Floats weight = exponential(load(weights[j] + i) - peak);
        store(weights[j] + i, weight);
        total += weight;
      }
      Floats share = 1 / larger(splat(1), total);
      for (Index j = 0; j < keys; j++) store(weights[j] + i, load(weights[j] + i) * share);
    }
  }

  template <typename T>
  void mix(Rows<T> out) { multiply(out, turned(weights), value, queries, keys, width); }
};

// Sentences that lie end to end. Sentence s has the rows from starts[s] up to starts[s + 1].
template <typename T>
struct Spans {
  Rows<const T> query, pairs;
  const Index *query_starts, *key_starts;
  Index causal, sentences, heads, width;
  const Noise* noise;

  // A CPU doesn't foresee that a head is read in short pieces, one from each row of a sentence.
  INLINE void prefetch(Rows<const T> rows, const Index* starts, Index number) const {
    for (Index row = starts[0]; row < starts[1]; row++)
      for (Index i = 0; i < width; i += CACHE_LINE / sizeof(T))
        __builtin_prefetch(rows[row] + number * width + i, 0, 2);
  }

  // Calls work(head, first query row, first key row, head's number) with the weights ready.
  template <typename Work>
  void each_head(Work work) const {
#pragma omp parallel if (query_starts[sentences] * heads * width > PARALLEL_SIZE)
    {
      Head head;
#pragma omp for nowait
      for (Index task = 0; task < sentences * heads; task++) {
        Index s = task / heads, number = task % heads, first = query_starts[s];
        head.queries = query_starts[s + 1] - first;
        head.keys = key_starts[s + 1] - key_starts[s];
        head.width = width;
        Rows<const T> key = pairs.from(key_starts[s], number * width);
        if (s + 1 < sentences) {
          prefetch(query, query_starts + s + 1, number);
          for (Index part : {number, heads + number}) prefetch(pairs, key_starts + s + 1, part);
        }
        head.read(query.from(first, number * width), key, key.from(0, heads * width));
        head.weigh([&](Index j, Index i) {
          return lane_numbers() < int32_t(causal * (j - i)) ? splat(-INFINITY) : Floats{};
        });
        work(head, first, key_starts[s], number);
      }
    }
  }

  // For one key, and the queries from `row` on.
  INLINE Floats dropout(Index row, Index number, Index key) const {
    if (!noise) return splat(1);
    Words readers = ((Words)lane_numbers() + uint32_t(row)) * uint32_t(heads) + uint32_t(number);
    return noise->factors(readers * DRAWS_A_QUERY + uint32_t(key));
  }

  void forward(Rows<T> output) const {
    each_head([&](Head& head, Index first, Index, Index number) {
      for (Index j = 0; noise && j < head.keys; j++)
        for (Index i = 0; i < head.queries; i += LANES)
          store(head.weights[j] + i, load(head.weights[j] + i) * dropout(first + i, number, j));
      head.mix<T>(output.from(first, number * width));
    });
  }

  void backward(const T* output_grad, Rows<T> query_grad, Rows<T> pair_grads) const {
    each_head([&](Head& head, Index first, Index first_key, Index number) {
      Index queries = head.queries, keys = head.keys, all = heads * width;
      Index own = first * all + number * width;
      auto grad = head.own_grad.readable<T>({output_grad + own, all}, queries, width);
      Rows<float> weights = head.weights;
      Rows<float> grads = head.pairings(head.own_weight_grads, head.value, grad);
      float scale = 1 / std::sqrt(float(width));
      // The weights get their dropout, and their gradients become those of the scores.
      for (Index i = 0; i < queries; i += LANES) {
        Floats mean = {};
        for (Index j = 0; j < keys; j++)
          mean += load(weights[j] + i) * dropout(first + i, number, j) * load(grads[j] + i);
        for (Index j = 0; j < keys; j++) {
          Floats weight = load(weights[j] + i), used = weight * dropout(first + i, number, j);
          store(grads[j] + i, (used * load(grads[j] + i) - weight * mean) * scale);
          store(weights[j] + i, used);
        }
      }
      Rows<T> key_grad = pair_grads.from(first_key, number * width);
      Rows<T> own_query_grad = query_grad.from(first, number * width);
      multiply(own_query_grad, turned(grads), head.key, queries, keys, width);
      multiply(key_grad, as_is(grads), head.query, keys, queries, width);
      multiply(key_grad.from(0, all), as_is(weights), grad, keys, queries, width);
    });
  }
};

}  // namespace

// Without `output_grad` it writes the output to `first`. With one, it writes the gradients of the
// query and of the pairs to `first` and `second`. Each matrix has its stride and its rows after it.
extern "C" void attend_spans(
    Index is_bfloat16, const void* query, Index query_stride, Index, const void* pairs,
    Index pair_stride, Index, const Index* query_starts, const Index* key_starts, Index causal,
    Index sentences, Index heads, Index width, const Noise* noise, const void* output_grad,
    void* first, Index first_stride, Index first_rows,
    void* second, Index second_stride, Index second_rows) {
  auto run = [&](auto number) {
    using T = decltype(number);
    Spans<T> spans{
        {(const T*)query, query_stride}, {(const T*)pairs, pair_stride}, query_starts, key_starts,
        causal, sentences, heads, width, noise};
    Rows<T> one{(T*)first, first_stride}, other{(T*)second, second_stride};
    for (Index row = query_starts[sentences]; row < first_rows; row++)
      std::fill_n(one[row], heads * width, 0);
    for (Index row = key_starts[sentences]; row < second_rows; row++)
      std::fill_n(other[row], 2 * heads * width, 0);
    output_grad ? spans.backward((const T*)output_grad, one, other) : spans.forward(one);
  };
  is_bfloat16 ? run(BFloat16{}) : run(float{});
}

// Each input is (batch, heads, rows, any), and has the strides of its first three axes after it.
// The output is (batch, queries, heads, width).
extern "C" void attend_masked(
    const float* query, Index query_batch, Index query_head, Index query_row,
    const float* key, Index key_batch, Index key_head, Index key_row,
    const float* value, Index value_batch, Index value_head, Index value_row,
    const float* mask, Index mask_batch, Index mask_head, Index mask_row,
    Index batch, Index heads, Index queries, Index width, Index key_heads, Index keys,
    float* output) {
#pragma omp parallel if (batch * heads * keys * width > PARALLEL_SIZE)
  {
    Head head;
    head.queries = queries, head.keys = keys, head.width = width;
#pragma omp for nowait
    for (Index task = 0; task < batch * heads; task++) {
      Index b = task / heads, number = task % heads, shared = number / (heads / key_heads);
      head.read<float>(
          {query + b * query_batch + number * query_head, query_row},
          {key + b * key_batch + shared * key_head, key_row},
          {value + b * value_batch + shared * value_head, value_row});
      Rows<const float> own{mask + b * mask_batch + number * mask_head, mask_row};
      if (mask_row == 0) {
        head.weigh([&](Index j, Index) { return splat(own.data[j]); });
      } else {
        auto by_key = head.own_weight_grads.transposed(own, queries, keys);
        head.weigh([&](Index j, Index i) { return load(by_key[j] + i); });
      }
      head.mix<float>({output + (b * queries * heads + number) * width, heads * width});
    }
  }
}
