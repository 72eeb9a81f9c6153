// Checks the kernels without PyTorch, for the builds that the Python tests cannot run: other
// architectures, and the sanitizers. The sizes are enough to use threads.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "values.h"

namespace steppe {
namespace {

using Tensors = std::vector<Tensor>;
using std::int64_t;

// Exact in float32.
Tensor normal(IntList sizes) { return to(randn(sizes), DType::Float64); }

double distance(const Values& got, const Values& want) {
  EXPECT_EQ(got.size(), want.size());
  double error = 0, size = 1e-300;
  for (std::size_t i = 0; i < std::min(got.size(), want.size()); ++i) {
    error += (got[i] - want[i]) * (got[i] - want[i]);
    size += want[i] * want[i];
  }
  return std::sqrt(error / size);
}

struct Case {
  const char* name;
  std::vector<std::vector<int64_t>> shapes;
  std::function<Tensor(const Tensors&)> op;
};

Case convolution(const char* name, std::vector<int64_t> input, std::vector<int64_t> weight,
                 int64_t stride, int64_t groups) {
  return {name, {std::move(input), std::move(weight)}, [=](const Tensors& in) {
            return conv2d(in[0], in[1], {}, {stride}, {in[1].size(2) / 2}, {1}, groups);
          }};
}

const Case kConvolutions[] = {
    convolution("Winograd", {2, 16, 24, 25}, {20, 16, 3, 3}, 1, 1),
    convolution("Strided", {2, 9, 33, 35}, {20, 9, 3, 3}, 2, 1),
    convolution("Pointwise", {2, 33, 24, 25}, {40, 33, 1, 1}, 1, 1),
    convolution("Depthwise", {2, 24, 40, 41}, {24, 1, 3, 3}, 1, 24),
};

Tensor scattered(int64_t count, int64_t range) { return remainder(arange(0, count) * 37, range); }

const std::vector<int64_t> kMaps = {3, 19, 35, 37}, kRows = {301, 259};
const Case kOthers[] = {
    {"Broadcast", {kRows, {259}}, [](const Tensors& in) { return tanh(in[0] * in[1]); }},
    {"Product", {{131, 90}, {90, 150}}, [](const Tensors& in) { return matmul(in[0], in[1]); }},
    {"Vector", {kRows, {259}}, [](const Tensors& in) { return matmul(in[0], in[1]); }},
    {"Batch", {{999, 3, 4}, {999, 4, 2}}, [](const Tensors& in) { return bmm(in[0], in[1]); }},
    {"ColumnSums", {kRows}, [](const Tensors& in) { return sum(in[0], {0}); }},
    {"ShortRows", {{30011, 3}}, [](const Tensors& in) { return var(in[0], {1}); }},
    {"Softmax", {kMaps}, [](const Tensors& in) { return log_softmax(in[0], 1); }},
    {"Scan", {kRows}, [](const Tensors& in) { return cumsum(in[0], 1); }},
    {"MaxPool", {kMaps}, [](const Tensors& in) { return max_pool2d(in[0], {3}, {2}, {1}); }},
    {"AveragePool", {kMaps}, [](const Tensors& in) { return avg_pool2d(in[0], {2}); }},
    {"GlobalPool", {kMaps}, [](const Tensors& in) { return global_max_pool(in[0]); }},
    {"Prelu", {kMaps, {19}}, [](const Tensors& in) { return prelu(in[0], in[1]); }},
    {"BatchNorm",
     {kMaps, {19}},
     [](const Tensors& in) { return batch_norm(in[0], {}, {}, in[1], {}, true); }},
    {"LayerNorm",
     {kRows, {259}},
     [](const Tensors& in) { return layer_norm(in[0], {259}, in[1]); }},
    {"Density", {kRows, {259}}, [](const Tensors& in) { return normal_log_prob(in[0], in[1], 2); }},
    {"Select",
     {kRows},
     [](const Tensors& in) { return index_select(in[0], 1, scattered(300, 9)); }},
};

// The result, and the gradients of its product with `upstream`.
std::vector<Values> evaluate(const Case& chosen, const Tensors& inputs, const Tensor& upstream) {
  Tensors leaves;
  for (const Tensor& input : inputs) leaves.push_back(requires_grad_(detach(input)));
  const Tensor result = chosen.op(leaves);
  std::vector<Values> found{values_of(result)};
  for (const Tensor& gradient : grad({result}, leaves, {to(upstream, result.dtype())})) {
    found.push_back(values_of(gradient));
  }
  return found;
}

Tensor in_another_layout(const Tensor& x) {
  if (x.dim() == 4) return contiguous(x, MemoryFormat::ChannelsLast);
  return x.dim() < 2 ? x : transpose(contiguous(transpose(x, 0, 1)), 0, 1);
}

class Kernels : public testing::TestWithParam<Case> {
 protected:
  void SetUp() override {
    set_num_threads(3);
    manual_seed(0);
    for (const auto& shape : GetParam().shapes) wide_.push_back(normal(shape));
    for (const Tensor& input : wide_) narrow_.push_back(to(input, DType::Float32));
  }
  void TearDown() override { set_num_threads(previous_); }

  int previous_ = get_num_threads();
  Tensors wide_, narrow_;
};

TEST_P(Kernels, AgreeAcrossThreadsDTypesAndLayoutsAndWithTheirGradients) {
  const Case& chosen = GetParam();
  const Tensor upstream = normal(chosen.op(narrow_).sizes());
  const std::vector<Values> precise = evaluate(chosen, wide_, upstream);
  const std::vector<Values> threaded = evaluate(chosen, narrow_, upstream);
  Tensors permuted;
  for (const Tensor& input : narrow_) permuted.push_back(in_another_layout(input));
  const std::vector<Values> relaid = evaluate(chosen, permuted, in_another_layout(upstream));
  for (std::size_t i = 0; i < precise.size(); ++i) {
    EXPECT_LT(distance(threaded[i], precise[i]), 1e-5) << i;
    EXPECT_LT(distance(relaid[i], precise[i]), 1e-5) << i;
  }

  // A step against each gradient's sign changes the weighted sum by a known amount.
  constexpr double kStep = 1e-8;
  Tensors moved;
  double expected = 0;
  for (std::size_t i = 0; i < wide_.size(); ++i) {
    const Tensor gradient = tensor(precise[i + 1], wide_[i].sizes());
    moved.push_back(wide_[i] + sign(gradient) * kStep);
    expected += item(sum(abs(gradient))).to_double() * kStep;
  }
  const Tensor change = chosen.op(moved) - tensor(precise[0], upstream.sizes());
  EXPECT_NEAR(item(sum(change * upstream)).to_double() / expected, 1, 1e-3);

  set_num_threads(1);
  EXPECT_EQ(evaluate(chosen, narrow_, upstream), threaded);
}

using Convolutions = Kernels;

TEST_P(Convolutions, MatchTheDefinition) {
  const Tensor &input = wide_[0], &weight = wide_[1];
  const Tensor result = GetParam().op(wide_);
  const int64_t channels = weight.size(1), taps = weight.size(2), height = input.size(2),
                width = input.size(3), stride = result.size(2) == height ? 1 : 2;
  const Values x = values_of(input), w = values_of(weight), got = values_of(result);
  for (int64_t i = 0; i < result.numel(); i += 23) {
    const int64_t column = i % result.size(3), row = i / result.size(3) % result.size(2);
    const int64_t plane = i / result.size(3) / result.size(2), filter = plane % result.size(1);
    const int64_t first = plane / result.size(1) * input.size(1) + (channels == 1 ? filter : 0);
    double want = 0;
    for (int64_t k = 0; k < channels * taps * taps; ++k) {
      const int64_t y = row * stride + k / taps % taps - taps / 2;
      const int64_t z = column * stride + k % taps - taps / 2;
      if (y < 0 || y >= height || z < 0 || z >= width) continue;
      want += x[((first + k / taps / taps) * height + y) * width + z] *
              w[filter * channels * taps * taps + k];
    }
    ASSERT_NEAR(got[i], want, 1e-11) << i;
  }
}

std::string name_of(const testing::TestParamInfo<Case>& info) { return info.param.name; }

INSTANTIATE_TEST_SUITE_P(Convolution, Kernels, testing::ValuesIn(kConvolutions), name_of);
INSTANTIATE_TEST_SUITE_P(Other, Kernels, testing::ValuesIn(kOthers), name_of);
INSTANTIATE_TEST_SUITE_P(Convolution, Convolutions, testing::ValuesIn(kConvolutions), name_of);

TEST(Maths, MatchesTheStandardLibrary) {
  using Pair = std::pair<Tensor (*)(const Tensor&), double (*)(double)>;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Values x{0, 1e-40, -1e-30, 1e30, kInfinity, -kInfinity, std::nan("")};
  for (int i = -200; i <= 200; ++i) x.push_back(i * std::abs(i) / 397.0);
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    const Tensor input = to(tensor(x, {std::ssize(x)}), dtype);
    const Values rounded = values_of(input);
    const double epsilon = dtype == DType::Float32 ? 0x1p-23 : 0x1p-52;
    for (const auto& [ours, theirs] : std::initializer_list<Pair>{{exp, std::exp},
                                                                  {log, std::log},
                                                                  {log1p, std::log1p},
                                                                  {sin, std::sin},
                                                                  {cos, std::cos},
                                                                  {tanh, std::tanh},
                                                                  {erf, std::erf},
                                                                  {sqrt, std::sqrt},
                                                                  {asin, std::asin},
                                                                  {floor, std::floor},
                                                                  {round, std::nearbyint}}) {
      const Values got = values_of(ours(input));
      for (std::size_t i = 0; i < x.size(); ++i) {
        double want = theirs(rounded[i]);
        if (dtype == DType::Float32) want = static_cast<float>(want);
        if (got[i] == want || (std::isnan(got[i]) && std::isnan(want))) continue;
        ASSERT_NEAR(got[i], want, 5 * epsilon * std::abs(want) + 6e-45) << x[i];
      }
    }
  }
}

TEST(Conversion, KeepsSmallWholeNumbersInEveryDType) {
  const Tensor numbers = remainder(arange(0, 999), 100);
  for (int from = static_cast<int>(DType::UInt8); from <= static_cast<int>(DType::Float64);
       ++from) {
    for (int into = static_cast<int>(DType::UInt8); into <= static_cast<int>(DType::Float64);
         ++into) {
      const Tensor source = to(numbers, static_cast<DType>(from));
      EXPECT_EQ(values_of(to(source, static_cast<DType>(into))), values_of(numbers));
    }
  }
}

TEST(Rows, AreReducedSortedAndMultipliedAsByPlainLoops) {
  constexpr int64_t kCount = 67, kLength = 1031;
  const Tensor x = randn({kCount, kLength});
  const Values all = values_of(x), sums = values_of(sum(x, {1})), places = values_of(argmax(x, 1));
  const Values sorted = values_of(sort(x).values), dots = values_of(linear(x, x));
  for (int64_t i = 0; i < kCount; ++i) {
    Values row(all.begin() + i * kLength, all.begin() + (i + 1) * kLength);
    EXPECT_NEAR(sums[i], std::accumulate(row.begin(), row.end(), 0.0), 1e-4);
    EXPECT_NEAR(dots[i], std::inner_product(row.begin(), row.end(), all.begin(), 0.0), 2e-3);
    EXPECT_EQ(places[i], std::ranges::max_element(row) - row.begin());
    std::ranges::sort(row);
    EXPECT_TRUE(std::equal(row.begin(), row.end(), sorted.begin() + i * kLength));
  }
}

TEST(Subnormals, AreKeptByDefault) {
  const Tensor tiny = full({200, 200}, 1e-39), one = eye(200, 200);
  EXPECT_EQ(item(min(matmul(tiny, one))).to_double(), 1e-39F);
  EXPECT_GT(item(min(tiny * 2)).to_double(), 0);
}

}  // namespace
}  // namespace steppe
