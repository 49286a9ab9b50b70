// What a training and a search need from logits, while each row is in the cache.
#include <vector>

#include "vectors.h"

namespace {

template <typename T>
float peak_of(const T* row, Index size) {
  Floats peak = splat(-INFINITY);
  each_vector(size, VECTOR(i, lanes) {
    peak = larger(peak, first_lanes(load(row + i, lanes), lanes, -INFINITY));
  });
  return across(peak, larger);
}

template <typename T>
void smoothed_loss(
    T* logits, Index rows, Index columns, Index size, const Index* target, float smoothing,
    Index pad, float* losses) {
  float each_share = smoothing / (size - 1), target_share = 1 - smoothing - each_share;
#pragma omp parallel if (rows * size > PARALLEL_SIZE)
  {
    std::vector<float> memory(round_up(size, LANES));
    float* powers = memory.data();
#pragma omp for nowait
    for (Index r = 0; r < rows; r++) {
      T* row = logits + r * columns;
      std::fill(row + (target[r] == pad ? 0 : size), row + columns, 0);
      if (target[r] == pad) {
        losses[r] = losses[rows + r] = 0;
        continue;
      }
      float peak = peak_of(row, size);
      Floats totals = {}, spread = {};
      each_vector(size, VECTOR(i, lanes) {
        Floats below = load(row + i, lanes) - peak, power = first_lanes(exponential(below), lanes);
        store(powers + i, power);
        totals += power, spread += first_lanes(below, lanes);
      });
      float total = sum(totals), share = 1 / total;
      float nll = std::log(total) - (load(row + target[r], 1)[0] - peak);
      losses[r] = target_share * nll + each_share * (size * std::log(total) - sum(spread));
      losses[rows + r] = nll;
      powers[target[r]] -= target_share * total;
      each_vector(size, VECTOR(i, lanes) {
        store(row + i, load(powers + i) * share - each_share, lanes);
      });
    }
  }
}

}  // namespace

// Turns the logits into the loss's gradient. `losses` is (2, rows): the loss, and the NLL.
extern "C" void loss_in_place(
    Index is_bfloat16, void* logits, Index rows, Index columns, Index size, const Index* target,
    double smoothing, Index pad, float* losses) {
  auto run = [&](auto* own) {
    smoothed_loss(own, rows, columns, size, target, smoothing, pad, losses);
  };
  is_bfloat16 ? run((BFloat16*)logits) : run((float*)logits);
}

// Each row's first `fixed` tokens and its `count` likeliest others, with their log-probabilities.
extern "C" void shortlist(
    const float* logits, Index rows, Index size, Index fixed, Index count, float* log_probs,
    Index* tokens) {
  // Most stretches of this many logits hold no candidate, which their peak tells.
  constexpr Index STRETCH = 8 * LANES;
  Index listed = fixed + count;
#pragma omp parallel for if (rows * size > PARALLEL_SIZE)
  for (Index r = 0; r < rows; r++) {
    const float* row = logits + r * size;
    float* best = log_probs + r * listed;
    Index* own = tokens + r * listed;
    for (Index i = 0; i < listed; i++) own[i] = i, best[i] = i < fixed ? row[i] : -INFINITY;
    for (Index start = fixed; start < size; start += STRETCH) {
      Index end = std::min(start + STRETCH, size);
      if (!(peak_of(row + start, end - start) > best[listed - 1])) continue;
      for (Index token = start; token < end; token++) {
        if (!(row[token] > best[listed - 1])) continue;
        Index place = listed - 1;
        for (; place > fixed && row[token] > best[place - 1]; place--)
          best[place] = best[place - 1], own[place] = own[place - 1];
        best[place] = row[token], own[place] = token;
      }
    }
    float peak = peak_of(best, listed);
    Floats totals = {};
    each_vector(size, VECTOR(i, lanes) {
      totals += first_lanes(exponential(load(row + i, lanes) - peak), lanes);
    });
    float log_total = std::log(sum(totals));
    for (Index i = 0; i < listed; i++) best[i] = best[i] - peak - log_total;
  }
}
