#include "steppe/ops/linalg/contraction.h"

#include <algorithm>
#include <array>
#include <bitset>

#include "steppe/dispatch/op.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/elementwise/elementwise.h"
#include "steppe/ops/linalg/matmul.h"
#include "steppe/ops/reduce/reduce.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/view.h"

namespace steppe {
namespace {

// A label names an index: a letter by its code, or a dimension under the ellipsis by its distance
// from the last one.
constexpr int kLabels = 128;
static_assert(kMaxDims <= 'A');
using LabelSet = std::bitset<kLabels>;

LabelSet set_of(IntList labels) {
  LabelSet set;
  for (const int64_t label : labels) set[label] = true;
  return set;
}

int64_t position(IntList labels, int64_t label) {
  return std::ranges::find(labels, label) - labels.begin();
}

// A tensor with a label for each dimension.
struct Term {
  Tensor tensor;
  Dims labels;

  Tensor ordered(IntList wanted) const {
    if (wanted == IntList(labels)) return tensor;
    Dims dims;
    for (const int64_t label : wanted) dims.push_back(position(labels, label));
    return permute(tensor, dims);
  }

  // Keeps the diagonal of dimensions that share a label.
  void merge_repeats(const char* op) {
    for (int64_t d = std::ssize(labels) - 1; d > 0; --d) {
      const int64_t label = labels[d], twin = position(labels, label), n = tensor.size(d);
      if (twin == d) continue;
      if (tensor.size(twin) != n) {
        fail(op, ": index ", std::string(1, static_cast<char>(label)),
             " repeats over dimensions of sizes ", tensor.size(twin), " and ", n);
      }
      const Tensor squares = flatten(movedim(tensor, {twin, d}, {-2, -1}), -2);
      tensor = movedim(slice(squares, -1, 0, n * n, n + 1), {-1}, {twin});
      labels.erase(d);
    }
  }

  void sum_all_but(const LabelSet& kept, std::optional<DType> dtype) {
    Dims dims, rest;
    for (int64_t d = 0; d < std::ssize(labels); ++d) {
      kept[labels[d]] ? rest.push_back(labels[d]) : dims.push_back(d);
    }
    if (!dims.empty()) *this = {sum(tensor, dims, false, dtype), rest};
  }
};

class Contraction {
 public:
  Contraction(const char* op, std::vector<Term> terms, IntList output)
      : terms_(std::move(terms)), output_(output), order_(output) {
    sizes_.fill(1);
    LabelSet seen = set_of(output);
    for (Term& term : terms_) {
      term.merge_repeats(op);
      for (int64_t d = 0; d < term.tensor.dim(); ++d) {
        const int64_t label = term.labels[d], size = term.tensor.size(d);
        if (!seen[label]) order_.push_back(label);
        seen[label] = true;
        if (size == 1) continue;
        if (sizes_[label] != 1 && sizes_[label] != size) {
          fail(op, ": dimension ", d, " of operand ", &term - terms_.data(), " has size ", size,
               ", which does not broadcast with the size ", sizes_[label], " seen earlier");
        }
        sizes_[label] = size;
      }
    }
    for (Term& term : terms_) drop_broadcast_dims(term);
  }

  // A sum over the labels that only one term has is in int64, as `sum` is, and so is all that
  // follows.
  Contraction& widen_integer_sums() {
    if (is_differentiable(terms_[0].tensor.dtype())) return *this;
    bool sums = false;
    for (std::size_t i = 0; i < terms_.size(); ++i) {
      sums |= volume(set_of(terms_[i].labels) & ~needed_without(i, i)) != 1;
    }
    for (Term& term : terms_) {
      if (sums && !is_differentiable(term.tensor.dtype()))
        term.tensor = to(term.tensor, DType::Int64);
    }
    return *this;
  }

  Tensor result() {
    for (std::size_t i = 0; i < terms_.size(); ++i) {
      const DType dtype = terms_[i].tensor.dtype();
      terms_[i].sum_all_but(needed_without(i, i),
                            terms_.size() > 1 ? std::optional(dtype) : std::nullopt);
    }
    while (terms_.size() > 1) {
      const auto [i, j] = cheapest_pair();
      terms_[i] = multiply(terms_[i], terms_[j], needed_without(i, j));
      terms_.erase(terms_.begin() + static_cast<std::ptrdiff_t>(j));
    }
    return terms_[0].ordered(output_);
  }

 private:
  void drop_broadcast_dims(Term& term) const {
    for (int64_t d = std::ssize(term.labels) - 1; d >= 0; --d) {
      if (term.tensor.size(d) == sizes_[term.labels[d]]) continue;
      term.tensor = squeeze(term.tensor, {d});
      term.labels.erase(d);
    }
  }

  LabelSet needed_without(std::size_t i, std::size_t j) const {
    LabelSet needed = set_of(output_);
    for (std::size_t k = 0; k < terms_.size(); ++k) {
      if (k != i && k != j) needed |= set_of(terms_[k].labels);
    }
    return needed;
  }

  // In the output's order, so that the last permutation is most often none.
  Dims listed(const LabelSet& set) const {
    Dims labels;
    for (const int64_t label : order_) {
      if (set[label]) labels.push_back(label);
    }
    return labels;
  }

  Dims sizes_of(IntList labels) const {
    Dims sizes;
    for (const int64_t label : labels) sizes.push_back(sizes_[label]);
    return sizes;
  }

  double volume(const LabelSet& set) const {
    double product = 1;
    for (const int64_t label : listed(set)) product *= static_cast<double>(sizes_[label]);
    return product;
  }

  // By the size of the result, and then by the work.
  std::pair<std::size_t, std::size_t> cheapest_pair() const {
    std::pair<std::size_t, std::size_t> best{0, 1};
    std::optional<std::pair<double, double>> least;
    for (std::size_t j = 1; j < terms_.size() && terms_.size() > 2; ++j) {
      for (std::size_t i = 0; i < j; ++i) {
        const LabelSet both = set_of(terms_[i].labels) | set_of(terms_[j].labels);
        const std::pair cost{volume(both & needed_without(i, j)), volume(both)};
        if (!least || cost < *least) least = cost, best = {i, j};
      }
    }
    return best;
  }

  Term multiply(const Term& a, const Term& b, const LabelSet& needed) const {
    const LabelSet in_a = set_of(a.labels), in_b = set_of(b.labels);
    const Dims summed = listed(in_a & in_b & ~needed);
    if (summed.empty()) {
      const Dims labels = listed(in_a | in_b);
      const auto aligned = [&](const Term& term, const LabelSet& own) {
        Dims sizes;
        for (const int64_t label : labels) sizes.push_back(own[label] ? sizes_[label] : 1);
        return reshape(term.ordered(listed(own)), sizes);
      };
      return {aligned(a, in_a) * aligned(b, in_b), labels};
    }
    const Dims rows = listed(in_a & ~in_b), columns = listed(in_b & ~in_a);
    if (!rows.empty() && !columns.empty() &&
        position(order_, columns.back()) < position(order_, rows[0])) {
      return multiply(b, a, needed);
    }
    Dims labels = listed(in_a & in_b & needed);
    const auto matrices = [&](const Term& term, IntList down, IntList across) {
      Dims wanted = labels, sizes = sizes_of(labels);
      for (const IntList side : {down, across}) {
        wanted.append(side);
        sizes.push_back(checked_numel("einsum", sizes_of(side)));
      }
      return reshape(term.ordered(wanted), sizes);
    };
    const Tensor product = matmul(matrices(a, rows, summed), matrices(b, summed, columns));
    labels.append(rows);
    labels.append(columns);
    return {reshape(product, sizes_of(labels)), labels};
  }

  std::vector<Term> terms_;
  Dims output_;
  Dims order_;  // every label: the output's, and then the rest as they appear
  std::array<int64_t, kLabels> sizes_;
};

// The letters of one operand or of the output, and where among them the ellipsis stands.
struct Subscripts {
  explicit Subscripts(std::string_view text) {
    for (std::size_t i = 0; i < text.size(); ++i) {
      const char c = text[i];
      if ((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z')) {
        letters.push_back(c);
      } else if (text.substr(i, 3) == "..." && !ellipsis) {
        ellipsis = letters.size();
        i += 2;
      } else if (c != ' ') {
        fail("einsum: expected letters and at most one '...', but got '", text, "'");
      }
    }
  }

  Dims labels(int64_t under_ellipsis) const {
    Dims all = letters;
    for (int64_t label = 0; ellipsis && label < under_ellipsis; ++label)
      all.insert(*ellipsis, label);
    return all;
  }

  Dims letters;
  std::optional<std::size_t> ellipsis;
};

}  // namespace

Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands) {
  const std::size_t arrow = equation.find("->");
  std::string_view inputs = equation.substr(0, arrow);
  const auto described = std::ranges::count(inputs, ',') + 1;
  if (described != std::ssize(operands)) {
    fail("einsum: '", equation, "' describes ", described, " operands, but got ", operands.size());
  }
  std::vector<Term> terms;
  std::array<int, kLabels> uses = {};
  int64_t widest = 0;
  for (const Tensor& operand : operands) {
    const std::string_view text = inputs.substr(0, inputs.find(','));
    inputs.remove_prefix(std::min(text.size() + 1, inputs.size()));
    const Subscripts subscripts(text);
    const int64_t unnamed = operand.dim() - std::ssize(subscripts.letters);
    if (unnamed < 0 || (unnamed > 0 && !subscripts.ellipsis)) {
      fail("einsum: '", text, "' does not fit operand ", terms.size(), " of shape ",
           operand.sizes());
    }
    widest = std::max(widest, unnamed);
    for (const int64_t letter : subscripts.letters) ++uses[letter];
    terms.push_back({operand, subscripts.labels(unnamed)});
  }

  const bool is_implicit = arrow == std::string_view::npos;
  Subscripts output(is_implicit ? "..." : equation.substr(arrow + 2));
  for (int64_t letter = 'A'; is_implicit && letter <= 'z'; ++letter) {
    if (uses[letter] == 1) output.letters.push_back(letter);
  }
  for (const int64_t letter : output.letters) {
    if (std::exchange(uses[letter], 0) == 0) {
      fail("einsum: output index ", std::string(1, static_cast<char>(letter)), " of '", equation,
           "' is repeated, or belongs to no operand");
    }
  }
  const Tensor result =
      Contraction("einsum", std::move(terms), output.labels(widest)).widen_integer_sums().result();
  return result.is_same(operands[0]) ? view(result, result.sizes()) : result;
}

Tensor tensordot(const Tensor& a, const Tensor& b, IntList a_dims, IntList b_dims) {
  if (has_op_mode()) {
    const bool is_dot = a.dim() == std::ssize(a_dims) && b.dim() == std::ssize(b_dims);
    return call_in_mode({is_dot ? "dot" : "tensordot"}, tensordot, a, b, a_dims, b_dims);
  }
  if (a_dims.size() != b_dims.size()) {
    fail("tensordot: expected equally many dimensions, but got ", a_dims, " and ", b_dims);
  }
  if (a.dtype() != b.dtype()) {
    fail("tensordot: expected operands of one dtype, but got ", a.dtype(), " and ", b.dtype());
  }
  if (!a_dims.empty() && (a.dim() == 0 || b.dim() == 0)) fail_dim("tensordot", a_dims[0], 0);
  Dims output;
  const auto labelled = [&](const Tensor& tensor, IntList dims, int64_t first_label) {
    const std::uint64_t summed = dim_mask("tensordot", dims, tensor.dim());
    Term term{tensor, {}};
    for (int64_t d = 0; d < tensor.dim(); ++d) {
      term.labels.push_back(first_label + d);
      if ((summed >> d & 1) == 0) output.push_back(first_label + d);
    }
    return term;
  };
  std::vector<Term> terms{labelled(a, a_dims, 0), labelled(b, b_dims, kMaxDims)};
  for (std::size_t i = 0; i < a_dims.size(); ++i) {
    terms[1].labels[wrap_dim("tensordot", b_dims[i], b.dim())] =
        wrap_dim("tensordot", a_dims[i], a.dim());
  }
  return Contraction("tensordot", std::move(terms), output).result();
}

}  // namespace steppe
