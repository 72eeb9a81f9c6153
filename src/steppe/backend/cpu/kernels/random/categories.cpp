// Draws of categories in proportion to their weights.
#include <algorithm>

#include "steppe/backend/cpu/kernels/loops/convert.h"
#include "steppe/backend/cpu/kernels/random/samplers.h"
#include "steppe/backend/cpu/kernels/simd/vec_log.h"
#include "steppe/backend/cpu/runtime/allocator.h"
#include "steppe/backend/cpu/runtime/parallel.h"
#include "steppe/core/error.h"

namespace steppe::detail::cpu::STEPPE_SIMD::sampling {
namespace {

// Short rows are taken together, up to this many weights.
constexpr int64_t kGroupWeights = 2048;
constexpr std::size_t kStackBytes = kGroupWeights * sizeof(double);

struct Job {
  const Operand& weights;
  RandomStream stream;
  int64_t* result;
  int64_t rows, categories, draws;

  // Writes whole vectors.
  void load_rows(int64_t first_row, int64_t row_count, double* out) const {
    const int64_t count = row_count * categories;
    const int64_t skipped = first_row * categories * element_size(weights.dtype);
    Reals(0).store(out + (count - 1) / kStep * kStep);
    convert(out, DType::Float64, weights.as<std::byte>() + skipped, weights.dtype, count);
    for (int64_t i = 0; i < count; i += kStep) {
      const Reals weight = Reals::load(out + i);
      if (all((weight >= 0) & (weight < kInfinity<double>))) continue;
      fail("multinomial: expected finite weights >= 0, but got ",
           *std::find_if(out + i, out + i + kStep,
                         [](double x) { return !(x >= 0 && x < kInfinity<double>); }));
    }
  }
};

void check_total(double total) {
  if (total > 0 && total < kInfinity<double>) return;
  fail("multinomial: expected each row of weights to have a finite sum above 0, but got ", total);
}

void make_running_sums(double* weights, int64_t count) {
  double total = 0;
  for (int64_t k = 0; k < count; ++k) weights[k] = total += weights[k];
  check_total(total);
}

HWY_INLINE Reals gather(const double* table, Vec<int64_t> places) {
  return hn::GatherIndex(Tag<double>(), table, places.raw);
}

// Makes draws `begin` to `end` of a group of rows, each by a binary search of its row's sums.
void search_sums(const Job& job, const double* sums, int64_t first_row, int64_t begin,
                 int64_t end) {
  const int64_t skipped = first_row * job.draws;
  const Reals lanes = hn::Iota(Tag<double>(), 0);
  for (int64_t i = begin; i < end; i += kStep) {
    const Reals draw = min_of_numbers(lanes + static_cast<double>(i), static_cast<double>(end - 1));
    const Reals row = floor(draw / static_cast<double>(job.draws));
    const Vec<int64_t> start =
        hn::ConvertTo(Tag<int64_t>(), (row * static_cast<double>(job.categories)).raw);
    const Reals total = gather(sums, start + (job.categories - 1));
    const Reals unit = open_unit(Attempts{job.stream, skipped + i}[0].word(0));
    // Strictly below the total, so that a weight of 0 at the end is never drawn.
    const Reals level = min_of_numbers(unit * total, from_bits(bits_of(total) - 1));
    Vec<int64_t> place = start;
    for (int64_t length = job.categories; length > 1; length -= length / 2) {
      const Vec<int64_t> middle = place + length / 2;
      place = select((gather(sums, middle - 1) <= level).as<int64_t>(), middle, place);
    }
    (place - start).store_first(job.result + skipped + i, std::min(kStep, end - i));
  }
}

void draw_with_replacement(const Job& job) {
  constexpr int64_t kDrawCost = 16;
  const int64_t group =
      std::clamp<int64_t>(kGroupWeights / (job.categories + job.draws), 1, job.rows);
  const int64_t grain = grain_for(group * (4 * job.categories + kDrawCost * job.draws));
  parallel_for(ceil_div(job.rows, group), grain, [&](int64_t begin, int64_t end) {
    Scratch<double, kStackBytes> sums(round_up(group * job.categories, kStep));
    for (int64_t first_row = begin * group; first_row < end * group; first_row += group) {
      const int64_t rows = std::min(group, job.rows - first_row);
      job.load_rows(first_row, rows, sums.data());
      for (int64_t row = 0; row < rows; ++row) {
        make_running_sums(sums.data() + row * job.categories, job.categories);
      }
      parallel_for(rows * job.draws, grain_for(kDrawCost), [&](int64_t from, int64_t to) {
        search_sums(job, sums.data(), first_row, from, to);
      });
    }
  });
}

struct Runner {
  double speed;
  int64_t category;

  bool operator<(const Runner& other) const {
    return speed > other.speed || (speed == other.speed && category < other.category);
  }
};

// A race: each category arrives after an exponential time with its weight as the rate, and the
// order of arrival is that of draws without replacement.
void draw_without_replacement(const Job& job) {
  parallel_for(job.rows, grain_for(32 * job.categories), [&](int64_t begin, int64_t end) {
    Scratch<double, kStackBytes> speeds(round_up(job.categories, kStep));
    Scratch<Runner, kStackBytes> runners(job.categories);
    for (int64_t row = begin; row < end; ++row) {
      job.load_rows(row, 1, speeds.data());
      Reals largest = 0;
      for (int64_t k = 0; k < job.categories; k += kStep) {
        largest = max_of_numbers(largest, Reals::load(speeds.data() + k));
      }
      largest = hn::MaxOfLanes(Tag<double>(), largest.raw);
      check_total(hn::GetLane(largest.raw));
      for (int64_t k = 0; k < job.categories; k += kStep) {
        const Reals unit = open_unit(Attempts{job.stream, row * job.categories + k}[0].word(0));
        const Reals time = -LogArgument<double>::of_normal(unit).log();
        (Reals::load(speeds.data() + k) / largest / time).store(speeds.data() + k);
      }
      Runner* const order = runners.data();
      for (int64_t k = 0; k < job.categories; ++k) order[k] = {speeds.data()[k], k};
      if (job.draws * 64 <= job.categories) {
        std::partial_sort(order, order + job.draws, order + job.categories);
      } else {
        std::nth_element(order, order + job.draws, order + job.categories);
        std::sort(order, order + job.draws);
      }
      for (int64_t k = 0; k < job.draws; ++k) job.result[row * job.draws + k] = order[k].category;
    }
  });
}

}  // namespace

void draw_categories(const CallOf<kernel::Sample>& call, bool distinct) {
  const Operand &result = call.out.result, &weights = call.in.first;
  if (result.numel == 0) return;
  const int64_t categories = weights.size_list().back();
  const Job job{
      weights,    RandomStream(call.in.state), result.as<int64_t>(), weights.numel / categories,
      categories, result.size_list().back()};
  distinct ? draw_without_replacement(job) : draw_with_replacement(job);
}

}  // namespace steppe::detail::cpu::STEPPE_SIMD::sampling
