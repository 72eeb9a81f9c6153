#include "steppe/ops/shape/view.h"

#include "bindings/runtime/binder.h"
#include "steppe/io/mapping.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/join.h"
#include "steppe/ops/shape/restride.h"

namespace steppe::python {
namespace {

Tensor narrow_from(const Tensor& input, std::int64_t dim, const Tensor& start,
                   std::int64_t length) {
  if (start.dim() != 0 || !detail::is_integer(start.dtype())) {
    detail::fail("narrow: expected start to be a 0-d integer tensor, but got a ", start.dtype(),
                 " one of shape ", start.sizes());
  }
  return narrow(input, dim, item(start).to_int(), length);
}

// This is how the safetensors package reads a file, whose tensors may start at any byte.
Tensor view_bytes_as(const Tensor& input, DType dtype) {
  return view_as_dtype(detail::aligned_if_mapped(input, dtype), dtype);
}

void bind_rearranging(Binder& bind) {
  bind.function_and_method("t", t, "A view of a matrix with its two dimensions swapped.");
  for (const char* name : {"transpose", "swapdims"}) {
    bind.function_and_method(name, transpose, "input"_a, "dim0"_a, "dim1"_a,
                             "A view with two dimensions swapped.");
  }
  bind.function_and_method("swapaxes", transpose, "input"_a, "axis0"_a, "axis1"_a,
                           "A view with two dimensions swapped.");
  bind.function_and_method("permute", permute, "input"_a, "dims"_a,
                           "A view with the dimensions in this order.");
  for (const char* name : {"movedim", "moveaxis"}) {
    bind.function_and_method(name, movedim, "input"_a, "source"_a, "destination"_a,
                             "A view with some dimensions moved, and the rest in their order.");
  }
  bind.method("view", view, "self"_a, "size"_a, "A view with another shape. One size may be -1.");
  bind.method("view", view_bytes_as, "self"_a, "dtype"_a, "A view of the bytes as another dtype.");
  bind.as(OpKind::MaybeView)
      .function_and_method("reshape", reshape, "input"_a, "shape"_a,
                           "As `view`, but copies when it must.");
  bind.method("expand", expand, "self"_a, "size"_a,
              "A view that repeats dimensions of size 1. -1 keeps a size.");
  bind.as(OpKind::Computes)
      .method("repeat", repeat, "self"_a, "repeats"_a,
              "A copy, tiled so many times along each dimension.");
  for (const char* name : {"permute", "view", "reshape", "expand", "repeat"})
    bind.make_variadic(name);
  bind.function_and_method("broadcast_to", expand, "input"_a, "size"_a,
                           "A view that is broadcast to the shape.");

  const auto with_shape_of = [&](const char* name, OpKind kind,
                                 Tensor (*op)(const Tensor&, IntList), const char* doc) {
    bind.as(kind).method(
        name, [op](const Tensor& self, const Tensor& other) { return op(self, other.sizes()); },
        "self"_a, "other"_a, doc);
  };
  with_shape_of("view_as", OpKind::View, view, "`view` with the shape of `other`.");
  with_shape_of("reshape_as", OpKind::MaybeView, reshape, "`reshape` to the shape of `other`.");
  with_shape_of("expand_as", OpKind::View, expand, "`expand` to the shape of `other`.");

  bind.as(OpKind::MaybeView)
      .function_and_method("flatten", flatten, "input"_a, "start_dim"_a = 0, "end_dim"_a = -1,
                           "Merges a run of dimensions into one, as a view if it can.");
  bind.function_and_method("unflatten", unflatten, "input"_a, "dim"_a, "sizes"_a,
                           "A view with one dimension divided into several.");
  bind.function_and_method(
      "squeeze", nb::overload_cast<const Tensor&, IntList>(squeeze), "input"_a, "dim"_a,
      "A view without the dimensions of size 1, or without those among `dim`.");
  bind.function_and_method("squeeze", nb::overload_cast<const Tensor&>(squeeze), "input"_a);
  bind.function_and_method("unsqueeze", unsqueeze, "input"_a, "dim"_a,
                           "A view with a new dimension of size 1.");
}

void bind_parts(Binder& bind) {
  bind.function_and_method("select", select, "input"_a, "dim"_a, "index"_a,
                           "A view of one index along a dimension.");
  bind.function_and_method("narrow", narrow, "input"_a, "dim"_a, "start"_a, "length"_a,
                           "A view of a range along a dimension.");
  bind.function_and_method("narrow", narrow_from, "input"_a, "dim"_a, "start"_a, "length"_a);
  bind.function_and_method("unbind", unbind, "input"_a, "dim"_a = 0,
                           "A view of each index along a dimension.");
  bind.function_and_method("chunk", chunk, "input"_a, "chunks"_a, "dim"_a = 0,
                           "Views of at most `chunks` near-equal parts.");
  const char* split_doc = "Views of parts of one size, or of the listed sizes.";
  bind.function("split", split, "tensor"_a, "split_size_or_sections"_a, "dim"_a = 0, split_doc);
  bind.function("split", split_with_sizes, "tensor"_a, "split_size_or_sections"_a, "dim"_a = 0);
  bind.method("split", split, "self"_a, "split_size"_a, "dim"_a = 0, split_doc);
  bind.method("split", split_with_sizes, "self"_a, "split_size"_a, "dim"_a = 0);
}

void bind_joins(Binder& bind) {
  for (const char* name : {"cat", "concat", "concatenate"}) {
    bind.function(name, cat, "tensors"_a, "dim"_a = 0,
                  "Joins tensors along an existing dimension.");
  }
  bind.function("stack", stack, "tensors"_a, "dim"_a = 0,
                "Joins tensors of one shape along a new dimension.");
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind.kind = OpKind::View;
  bind_rearranging(bind);
  bind_parts(bind);
  bind.kind = OpKind::Computes;
  bind_joins(bind);
}

}  // namespace steppe::python
