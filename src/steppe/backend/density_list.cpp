#include "steppe/backend/math/density_list.h"

#include "steppe/core/error.h"

namespace steppe::detail {
namespace {

using enum Range;

constexpr DensityInfo::Operand kLoc{"loc", Real}, kScale{"scale", Positive};
constexpr DensityInfo::Operand kProbs{"probs", Unit}, kLogits{"logits", Real};
constexpr DensityInfo::Operand kTotal{"total_count", Count}, kFailures{"total_count", NotNegative};
constexpr DensityInfo::Operand kConcentration{"concentration", Positive};

constexpr DensityInfo kNormal{"Normal", 3, {{"value", Real}, kLoc, kScale}};
constexpr DensityInfo kLogNormal{"LogNormal", 3, {{"value", Positive}, kLoc, kScale}};
constexpr DensityInfo kHalfNormal{"HalfNormal", 2, {{"value", NotNegative}, kScale}};
constexpr DensityInfo kCauchy{"Cauchy", 3, {{"value", Real}, kLoc, kScale}};
constexpr DensityInfo kHalfCauchy{"HalfCauchy", 2, {{"value", NotNegative}, kScale}};
constexpr DensityInfo kStudentT{"StudentT", 4, {{"value", Real}, {"df", Positive}, kLoc, kScale}};
constexpr DensityInfo kLaplace{"Laplace", 3, {{"value", Real}, kLoc, kScale}};
constexpr DensityInfo kUniform{
    "Uniform", 3, {{"value", Between}, {"low", Real}, {"high", AboveLow}}};
constexpr DensityInfo kExponential{"Exponential", 2, {{"value", NotNegative}, {"rate", Positive}}};
constexpr DensityInfo kGamma{
    "Gamma", 3, {{"value", NotNegative}, {"concentration", Positive}, {"rate", Positive}}};
constexpr DensityInfo kBeta{
    "Beta", 3, {{"value", Unit}, {"concentration1", Positive}, {"concentration0", Positive}}};
constexpr DensityInfo kBernoulli{"Bernoulli", 2, {{"value", Boolean}, kProbs}};
constexpr DensityInfo kBernoulliOfLogits{"Bernoulli", 2, {{"value", Boolean}, kLogits}};
constexpr DensityInfo kBinomial{"Binomial", 3, {{"value", Trials}, kTotal, kProbs}};
constexpr DensityInfo kBinomialOfLogits{"Binomial", 3, {{"value", Trials}, kTotal, kLogits}};
constexpr DensityInfo kPoisson{"Poisson", 2, {{"value", Count}, {"rate", NotNegative}}};
constexpr DensityInfo kGumbel{"Gumbel", 3, {{"value", Real}, kLoc, kScale}};
constexpr DensityInfo kWeibull{"Weibull", 3, {{"value", Positive}, kScale, kConcentration}};
constexpr DensityInfo kPareto{"Pareto", 3, {{"value", FromScale}, kScale, {"alpha", Positive}}};
constexpr DensityInfo kGeneralizedPareto{
    "GeneralizedPareto", 4, {{"value", FromLoc}, kLoc, kScale, {"concentration", Real}}};
constexpr DensityInfo kInverseGamma{
    "InverseGamma", 3, {{"value", Positive}, kConcentration, {"rate", Positive}}};
constexpr DensityInfo kFisherSnedecor{
    "FisherSnedecor", 3, {{"value", Positive}, {"df1", Positive}, {"df2", Positive}}};
constexpr DensityInfo kKumaraswamy{
    "Kumaraswamy",
    3,
    {{"value", Unit}, {"concentration1", Positive}, {"concentration0", Positive}}};
constexpr DensityInfo kVonMises{"VonMises", 3, {{"value", Real}, kLoc, kConcentration}};
constexpr DensityInfo kContinuousBernoulliOfLogits{
    "ContinuousBernoulli", 2, {{"value", Unit}, kLogits}};
constexpr DensityInfo kLogitRelaxedBernoulliOfLogits{
    "LogitRelaxedBernoulli", 3, {{"value", Real}, {"temperature", Positive}, kLogits}};
constexpr DensityInfo kGeometric{"Geometric", 2, {{"value", Count}, {"probs", AboveZeroToOne}}};
constexpr DensityInfo kGeometricOfLogits{"Geometric", 2, {{"value", Count}, kLogits}};
constexpr DensityInfo kNegativeBinomial{
    "NegativeBinomial", 3, {{"value", Count}, kFailures, {"probs", ZeroToBelowOne}}};
constexpr DensityInfo kNegativeBinomialOfLogits{
    "NegativeBinomial", 3, {{"value", Count}, kFailures, kLogits}};

constexpr DensityInfo kInfos[] = {
#define STEPPE_INFO(name) k##name,
    STEPPE_DENSITIES(STEPPE_INFO)
#undef STEPPE_INFO
};

constexpr const char* kDescriptions[] = {
#define STEPPE_DESCRIPTION(name, description) description,
    STEPPE_RANGES(STEPPE_DESCRIPTION)
#undef STEPPE_DESCRIPTION
};

}  // namespace

const DensityInfo& info_of(Density density) { return kInfos[static_cast<int>(density)]; }

void check_density_operands(Density density, const double (&values)[kMaxDensityOperands],
                            bool has_value) {
  const DensityInfo& info = info_of(density);
  const auto check = [&](int k) {
    const auto [name, range] = info.operands[k];
    if (is_in(range, values[k], values[1], values[2])) return;
    fail<ErrorKind::Value>(info.name, ": expected ", k == 0 ? "the " : "parameter ", name,
                           k == 0 ? " to be within the support, that is, " : " to be ",
                           kDescriptions[static_cast<int>(range)], ", but got ", values[k]);
  };
  for (int k = 1; k < info.operand_count; ++k) check(k);
  if (has_value) check(0);
}

}  // namespace steppe::detail
