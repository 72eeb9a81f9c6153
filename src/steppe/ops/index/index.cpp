#include "steppe/ops/index/index.h"

#include "steppe/backend/calls/index.h"
#include "steppe/core/number_range.h"
#include "steppe/dispatch/allocate.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/op.h"
#include "steppe/graph/graph.h"
#include "steppe/ops/detail/inplace.h"
#include "steppe/ops/detail/prelude.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/view.h"

namespace steppe {

namespace {

constexpr Op kIndexSelect{"index_select", "IndexSelectBackward0"};
constexpr Op kGather{"gather", "GatherBackward0"};
constexpr Op kIndexAdd{"index_add", "IndexAddBackward0"};
constexpr Op kIndexCopy{"index_copy", "IndexCopyBackward0"};
constexpr Op kScatter{"scatter", "ScatterBackward0"};
constexpr Op kScatterAdd{"scatter_add", "ScatterAddBackward0"};
constexpr Op kIndex{"index", "IndexBackward0"};

// How an index addresses a tensor. Reading and adding through one Addressing are each other's
// gradient.
struct Addressing {
  const char* op;
  int dim;
  bool per_element;  // gather and scatter; otherwise a 1-d index picks whole slices
  bool wraps_negative = false;
};

using Write = IndexWrite;
// Whether the caller's tensor is written, or one that the op has made.
enum class Target : std::uint8_t { Given, New };

Tensor write_through(const Addressing& how, Write write, Target kind, const Tensor& target,
                     const Tensor& index, const Tensor& source);

// Advanced indexing keeps the order in memory of the dimensions that it does not index.
Tensor allocate_slices(const Addressing& how, const Tensor& input, const Tensor& index) {
  Dims sizes(input.sizes());
  sizes[how.dim] = index.numel();
  if (input.is_contiguous() || !how.wraps_negative) {
    return allocate(sizes, input.dtype(), input.device());
  }
  Dims strides[] = {Dims(input.strides()), Dims(sizes.size(), 0)};
  strides[0][how.dim] = 0;
  strides[1][how.dim] = 1;
  return allocate(sizes, strides_following(sizes, strides), input.dtype(), input.device());
}

Tensor read_through(const Addressing& how, const Tensor& input, const Tensor& index) {
  Tensor result = how.per_element ? allocate(index.sizes(), input.dtype(), input.device())
                                  : allocate_slices(how, input, index);
  const auto read = how.per_element ? launch<kernel::Gather> : launch<kernel::IndexSelect>;
  read({how.dim, how.wraps_negative, false}, {result}, {.source = input, .index = index});
  if (wants_grad(input)) {
    const char* name = how.per_element      ? kGather.node_name
                       : how.wraps_negative ? kIndex.node_name
                                            : kIndexSelect.node_name;
    record(name, {result}, {input}, {index}, [how](Backward& b) {
      const Tensor& grad = b.grad();
      const Tensor total =
          zeros(b.input_sizes(0), {.dtype = grad.dtype(), .device = grad.device()});
      b.give(0, write_through(how, Write::Add, Target::New, total, b.saved(0), grad));
    });
  }
  return result;
}

const char* write_node_name(const Addressing& how, Write write) {
  if (how.per_element) return write == Write::Add ? kScatterAdd.node_name : kScatter.node_name;
  if (how.wraps_negative) return "IndexPutBackward0";
  return write == Write::Add ? kIndexAdd.node_name : kIndexCopy.node_name;
}

Tensor repeated(Scalar value, IntList sizes, const Tensor& model) {
  return expand(full({}, value, {.dtype = model.dtype(), .device = model.device()}), sizes);
}

// The gradient of a target of which the indexed part was overwritten.
Tensor without_indexed(const Addressing& how, const Tensor& grad, const Tensor& index) {
  Dims sizes(how.per_element ? index.sizes() : grad.sizes());
  if (!how.per_element) sizes[how.dim] = index.numel();
  return write_through(how, Write::Assign, Target::New, clone(grad), index,
                       repeated(0, sizes, grad));
}

Tensor write_through(const Addressing& how, Write write, Target kind, const Tensor& target,
                     const Tensor& index, const Tensor& source) {
  const bool recording = wants_grad(target, source);
  check_writable(how.op, target, recording);
  const auto store = how.per_element ? launch<kernel::Scatter> : launch<kernel::IndexPut>;
  const Accumulation accumulation = write == Write::Multiply  ? Accumulation::Product
                                    : write == Write::Maximum ? Accumulation::Maximum
                                    : write == Write::Minimum ? Accumulation::Minimum
                                                              : Accumulation::Sum;
  store({how.dim, how.wraps_negative, write != Write::Assign, kind == Target::New, accumulation},
        {target}, {.source = apart_from(target, source), .index = apart_from(target, index)});
  if (recording) {
    record(write_node_name(how, write), {target}, {target, source}, {index},
           [how, write](Backward& b) {
             const Tensor& grad = b.grad();
             if (b.wants(1)) b.give(1, read_through(how, grad, b.saved(0)));
             if (!b.wants(0)) return;
             b.give(0, write == Write::Add ? grad : without_indexed(how, grad, b.saved(0)));
           });
    rewrite_grad_fn(target);
  }
  return target;
}

// The kernels want rank 1 or more.
Tensor with_rank(const Tensor& tensor) { return tensor.dim() == 0 ? unsqueeze(tensor, 0) : tensor; }

Tensor prepare_index(const char* op, const Tensor& index, const Tensor& input) {
  if (index.dtype() != DType::Int64 && index.dtype() != DType::Int32) {
    fail(op, ": expected an int64 or int32 index, but got ", index.dtype());
  }
  if (!index.device().is_cpu() && index.device() != input.device()) {
    fail(op, ": expected the index on ", input.device(), ", but it is on ", index.device());
  }
  return with_rank(to(index, input.device(), DType::Int64));
}

Addressing address_slices(const char* op, const Tensor& input, std::int64_t dim,
                          const Tensor& index) {
  if (index.dim() > 1) {
    fail<ErrorKind::Index>(op, ": expected a 1-d index, but got shape ", index.sizes());
  }
  return {op, wrap_dim(op, dim, input.dim()), false};
}

// Whether `index` has the rank of `tensor`, and is nowhere larger except along `free_dim`.
bool fits_inside(const Tensor& index, const Tensor& tensor, int free_dim) {
  if (index.dim() != tensor.dim()) return false;
  for (int d = 0; d < index.dim(); ++d) {
    if (d != free_dim && index.size(d) > tensor.size(d)) return false;
  }
  return true;
}

Addressing address_elements(const char* op, const Tensor& input, std::int64_t dim,
                            const Tensor& index) {
  const int axis = wrap_dim(op, dim, input.dim());
  if (index.numel() > 0 && !fits_inside(with_rank(index), with_rank(input), axis)) {
    fail(op, ": expected an index of the input's rank, no larger than ", input.sizes(),
         " outside dimension ", axis, ", but got shape ", index.sizes());
  }
  return {op, axis, true};
}

void check_source_dtype(const char* op, const Tensor& input, const Tensor& source) {
  if (source.dtype() != input.dtype()) {
    fail(op, ": expected a source of the input's dtype ", input.dtype(), ", but got ",
         source.dtype());
  }
}

Tensor write_slices(const char* op, Write write, Target kind, const Tensor& input, std::int64_t dim,
                    const Tensor& index, const Tensor& source) {
  const Addressing how = address_slices(op, input, dim, index);
  const Tensor positions = prepare_index(op, index, input);
  check_source_dtype(op, input, source);
  const Tensor target = with_rank(input), values = with_rank(source);
  Dims expected(target.sizes());
  expected[how.dim] = index.numel();
  if (values.sizes() != IntList(expected)) {
    const bool miscounted =
        values.dim() != target.dim() || values.size(how.dim) != expected[how.dim];
    const bool is_copy = std::string_view(op).starts_with("index_copy");
    throw_error(is_copy && miscounted ? ErrorKind::Index : ErrorKind::Runtime,
                {op, ": expected a source of shape ", expected, " for an input of shape ",
                 input.sizes(), " and ", index.numel(), " indices, but got ", source.sizes()});
  }
  write_through(how, write, kind, target, positions, values);
  return input;
}

Tensor write_elements(const char* op, Write write, Target kind, const Tensor& input,
                      std::int64_t dim, const Tensor& index, const Tensor& source) {
  const Addressing how = address_elements(op, input, dim, index);
  const Tensor positions = prepare_index(op, index, input);
  if (source.impl().is_number) check_range(op, item(source), input.dtype());
  Tensor values = source.impl().is_number ? repeated(item(source), positions.sizes(), input)
                                          : with_rank(source);
  check_source_dtype(op, input, values);
  const Tensor target = with_rank(input);
  if (index.numel() == 0 &&
      !(fits_inside(positions, target, how.dim) && fits_inside(positions, values, -1))) {
    return input;
  }
  if (!fits_inside(positions, values, -1)) {
    fail(op, ": expected an index of the source's rank, no larger than ", source.sizes(),
         ", but got shape ", index.sizes());
  }
  for (int d = 0; d < values.dim(); ++d) {
    if (values.size(d) > positions.size(d)) values = narrow(values, d, 0, positions.size(d));
  }
  write_through(how, write, kind, target, positions, values);
  return input;
}

Tensor scaled(const Tensor& source, Scalar alpha) {
  if (alpha.to_double() == 1) return source;
  check_range("index_add", alpha, source.dtype());
  return mul(source, full({}, alpha, {.dtype = source.dtype(), .device = source.device()}));
}

// For a mode, which sees only plain tensors.
Tensor scatter_tensor(const Tensor& input, std::int64_t dim, const Tensor& index,
                      const Tensor& src) {
  return scatter(input, dim, index, src);
}

}  // namespace

Tensor index_select(const Tensor& input, std::int64_t dim, const Tensor& index) {
  if (has_op_mode()) return call_in_mode(kIndexSelect, index_select, input, dim, index);
  const char* op = "index_select";
  const Addressing how = address_slices(op, input, dim, index);
  const Tensor positions = prepare_index(op, index, input);
  if (input.dim() > 0) return read_through(how, input, positions);
  if (index.numel() != 1) fail(op, ": a 0-d input takes one index, but got ", index.numel());
  return squeeze(read_through(how, with_rank(input), positions));
}

Tensor index_add_(const Tensor& input, std::int64_t dim, const Tensor& index, const Tensor& source,
                  Scalar alpha) {
  return write_slices("index_add_", Write::Add, Target::Given, input, dim, index,
                      scaled(source, alpha));
}

Tensor index_add(const Tensor& input, std::int64_t dim, const Tensor& index, const Tensor& source,
                 Scalar alpha) {
  if (has_op_mode()) return call_in_mode(kIndexAdd, index_add, input, dim, index, source, alpha);
  return write_slices("index_add", Write::Add, Target::New, clone(input, MemoryFormat::Contiguous),
                      dim, index, scaled(source, alpha));
}

Tensor index_copy_(const Tensor& input, std::int64_t dim, const Tensor& index,
                   const Tensor& source) {
  return write_slices("index_copy_", Write::Assign, Target::Given, input, dim, index, source);
}

Tensor index_copy(const Tensor& input, std::int64_t dim, const Tensor& index,
                  const Tensor& source) {
  if (has_op_mode()) return call_in_mode(kIndexCopy, index_copy, input, dim, index, source);
  return write_slices("index_copy", Write::Assign, Target::New,
                      clone(input, MemoryFormat::Contiguous), dim, index, source);
}

Tensor gather(const Tensor& input, std::int64_t dim, const Tensor& index) {
  if (has_op_mode()) return call_in_mode(kGather, gather, input, dim, index);
  const Addressing how = address_elements("gather", input, dim, index);
  // An empty index may have any dtype and any shape.
  const Tensor positions =
      prepare_index(how.op, index.numel() == 0 ? to(index, DType::Int64) : index, input);
  const Tensor source = with_rank(input);
  if (index.numel() == 0 && !fits_inside(positions, source, how.dim)) {
    return view(narrow(flatten(source), 0, 0, 0), index.sizes());
  }
  const Tensor result = read_through(how, source, positions);
  return index.dim() == 0 ? squeeze(result) : result;
}

Tensor scatter_(const Tensor& input, std::int64_t dim, const Tensor& index,
                const TensorOrScalar& src) {
  return write_elements("scatter_", Write::Assign, Target::Given, input, dim, index, src.tensor());
}

Tensor scatter(const Tensor& input, std::int64_t dim, const Tensor& index,
               const TensorOrScalar& src) {
  if (has_op_mode()) return call_in_mode(kScatter, scatter_tensor, input, dim, index, src.tensor());
  return write_elements("scatter", Write::Assign, Target::New,
                        clone(input, MemoryFormat::Contiguous), dim, index, src.tensor());
}

Tensor scatter_add_(const Tensor& input, std::int64_t dim, const Tensor& index, const Tensor& src) {
  return write_elements("scatter_add_", Write::Add, Target::Given, input, dim, index, src);
}

Tensor scatter_add(const Tensor& input, std::int64_t dim, const Tensor& index, const Tensor& src) {
  if (has_op_mode()) return call_in_mode(kScatterAdd, scatter_add, input, dim, index, src);
  return write_elements("scatter_add", Write::Add, Target::New,
                        clone(input, MemoryFormat::Contiguous), dim, index, src);
}

Tensor detail::take_along(const Tensor& input, int dim, const Tensor& index) {
  if (has_op_mode()) return call_in_mode(kIndex, take_along, input, dim, index);
  return read_through({kIndex.name, dim, false, true}, input, prepare_index("index", index, input));
}

void detail::put_along_(const Tensor& target, int dim, const Tensor& index, const Tensor& source,
                        bool accumulates) {
  write_through({"index_put", dim, false, true}, accumulates ? Write::Add : Write::Assign,
                Target::Given, target, prepare_index("index_put", index, target), source);
}

Tensor detail::write_indexed(const char* op, IndexWrite write, bool per_element,
                             const Tensor& target, std::int64_t dim, const Tensor& index,
                             const Tensor& source) {
  return (per_element ? write_elements : write_slices)(op, write, Target::New, target, dim, index,
                                                       source);
}

}  // namespace steppe
