#include "steppe/ops/shape/rearrange.h"

#include <nanobind/stl/string_view.h>

#include "bindings/runtime/arguments.h"
#include "bindings/runtime/binder.h"
#include "bindings/runtime/interpreter.h"
#include "steppe/autograd/reshape_in_place.h"
#include "steppe/dispatch/observer.h"
#include "steppe/ops/shape/copy.h"
#include "steppe/ops/shape/diagonal.h"
#include "steppe/ops/shape/factory.h"
#include "steppe/ops/shape/restride.h"
#include "steppe/ops/shape/view.h"

namespace steppe::python {
namespace {

// Tensors given as `f(a, b)` or as `f([a, b])`.
std::vector<Tensor> tensors_from(const char* op, const nb::args& args) {
  const bool packed = args.size() == 1 && !is_tensor(args[0].ptr());
  std::vector<Tensor> tensors;
  if (!read_tensors(packed ? args[0].ptr() : args.ptr(), tensors)) {
    detail::fail<ErrorKind::Type>(op, ": expected tensors, or one sequence of them");
  }
  return tensors;
}

nb::object broadcast_sizes(const nb::args& args) {
  std::vector<detail::Dims> shapes(args.size());
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    if (read_ints(args[i].ptr(), shapes[i])) continue;
    detail::fail("broadcast_shapes: expected shapes, but got ", nb::repr(args[i]).c_str());
  }
  return checked(size_object(broadcast_shapes({shapes.begin(), shapes.end()})));
}

std::vector<Tensor> grids(const nb::args& args, std::optional<std::string_view> indexing) {
  if (indexing && indexing != "ij" && indexing != "xy") {
    detail::fail("meshgrid: expected indexing 'ij' or 'xy', but got '", *indexing, "'");
  }
  return meshgrid(tensors_from("meshgrid", args), indexing == "xy");
}

std::vector<Tensor> split_by_tensor(const Tensor& input, const Tensor& how, std::int64_t dim) {
  if (how.dtype() != DType::Int64 || how.dim() > 1 || !how.device().is_cpu()) {
    detail::fail("tensor_split: expected a 0-d or 1-d int64 tensor on the CPU, but got a ",
                 how.dtype(), " one of shape ", how.sizes(), " on ", how.device());
  }
  if (how.dim() == 0) return tensor_split(input, item(how).to_int(), dim);
  const Tensor packed = contiguous(how);
  detail::note_read(packed);
  return tensor_split_at(input, IntList(packed.data<std::int64_t>(), packed.numel()), dim);
}

void bind_diagonals(Binder& bind) {
  bind.function_and_method("diagonal", diagonal, "input"_a, "offset"_a = 0, "dim1"_a = 0,
                           "dim2"_a = 1,
                           "A view of a diagonal of `dim1` and `dim2`, as the last dimension.");
  bind.function_and_method("diag_embed", diag_embed, "input"_a, "offset"_a = 0, "dim1"_a = -2,
                           "dim2"_a = -1, "Zeros, with the last dimension on a diagonal.");
  bind.function_and_method("diag", diag, "input"_a, "diagonal"_a = 0,
                           "A matrix with a vector on a diagonal, or a diagonal of a matrix.");
  bind.function_and_method("trace", trace, "input"_a, "The sum of a matrix's diagonal.");
  bind.as(OpKind::Computes)
      .function_and_method("tril", tril, "input"_a, "diagonal"_a = 0,
                           "Each matrix, with zeros above a diagonal.");
  bind.as(OpKind::Computes)
      .function_and_method("triu", triu, "input"_a, "diagonal"_a = 0,
                           "Each matrix, with zeros below a diagonal.");
  bind.as(OpKind::Computes).method("tril_", tril_, "self"_a, "diagonal"_a = 0, "`tril`, in place.");
  bind.as(OpKind::Computes).method("triu_", triu_, "self"_a, "diagonal"_a = 0, "`triu`, in place.");
}

void bind_repeats(Binder& bind) {
  bind.function_and_method("tile", tile, "input"_a, "dims"_a,
                           "As `repeat`, but missing counts are 1.");
  bind.make_variadic("tile");
  // Tensors first: a 0-d one would also pass for an integer.
  bind.function_and_method(
      "repeat_interleave",
      nb::overload_cast<const Tensor&, const Tensor&, OptionalInt, OptionalInt>(repeat_interleave),
      "input"_a, "repeats"_a, "dim"_a = nb::none(), nb::kw_only(), "output_size"_a = nb::none(),
      "Repeats each slice along `dim`, or each element, by one count or by its own.");
  bind.function_and_method(
      "repeat_interleave",
      nb::overload_cast<const Tensor&, std::int64_t, OptionalInt, OptionalInt>(repeat_interleave),
      "input"_a, "repeats"_a, "dim"_a = nb::none(), nb::kw_only(), "output_size"_a = nb::none());
  bind.function_and_method(
      "repeat_interleave",
      [](const Tensor& repeats) {
        return repeat_interleave(
            arange(0, repeats.numel(), 1, {.dtype = repeats.dtype(), .device = repeats.device()}),
            repeats);
      },
      "repeats"_a, "Each index i, repeats[i] times.");
  bind.as(OpKind::Computes)
      .function_and_method("roll", roll, "input"_a, "shifts"_a, "dims"_a = nb::none(),
                           "Shifts elements around, along `dims` or through the flattened tensor.");
}

void bind_lists(Binder& bind) {
  bind.function(
      "broadcast_shapes", broadcast_sizes,
      nb::sig("def broadcast_shapes(*shapes: int | collections.abc.Sequence[int]) -> Size"),
      "The shape that tensors of these shapes broadcast to.");
  bind.function(
      "broadcast_tensors",
      [](const nb::args& args) {
        return broadcast_tensors(tensors_from("broadcast_tensors", args));
      },
      "Views of the tensors, broadcast to one shape.");
  bind.function("meshgrid", grids, "tensors"_a, nb::kw_only(), "indexing"_a = nb::none(),
                "Views in which vector i runs along dimension i. 'xy' swaps the first two.");

  const auto raising = [&](const char* name, Tensor (*raise)(const Tensor&)) {
    bind.function(name, raise, "input"_a,
                  "Each tensor, with dimensions of size 1 added if it has too few.");
    bind.function(name, [name, raise](const nb::args& args) {
      std::vector<Tensor> tensors = tensors_from(name, args);
      for (Tensor& tensor : tensors) tensor = raise(tensor);
      return tensors;
    });
  };
  raising("atleast_1d", atleast_1d);
  raising("atleast_2d", atleast_2d);
  raising("atleast_3d", atleast_3d);

  for (const char* name : {"vstack", "row_stack"}) {
    bind.function(name, vstack, "tensors"_a, "Joins along dimension 0, with vectors as rows.");
  }
  bind.function("hstack", hstack, "tensors"_a, "Joins along dimension 1, or vectors end to end.");
  bind.function("dstack", dstack, "tensors"_a, "Joins along dimension 2, after `atleast_3d`.");
  bind.function("column_stack", column_stack, "tensors"_a,
                "Joins along dimension 1, with vectors as columns.");

  bind.function_and_method("tensor_split", split_by_tensor, "input"_a,
                           "tensor_indices_or_sections"_a, "dim"_a = 0,
                           "Views of so many near-equal parts, or of the parts between indices.");
  bind.function_and_method("tensor_split", tensor_split, "input"_a, "sections"_a, "dim"_a = 0);
  bind.function_and_method("tensor_split", tensor_split_at, "input"_a, "indices"_a, "dim"_a = 0);
}

void bind_strides(Binder& bind) {
  bind.method("unfold", unfold, "self"_a, "dimension"_a, "size"_a, "step"_a,
              "A view of windows along a dimension. A new last dimension runs through each.");
  bind.function_and_method("as_strided", as_strided, "input"_a, "size"_a, "stride"_a,
                           "storage_offset"_a = nb::none(),
                           "A view of the underlying memory with any sizes and strides.");
  bind.function_and_method(
      "ravel", [](const Tensor& input) { return view(contiguous(input), {input.numel()}); },
      "input"_a, "The elements as one contiguous vector.");

  bind.method("t_", t_, "`t`, in place.");
  bind.method("transpose_", transpose_, "self"_a, "dim0"_a, "dim1"_a, "`transpose`, in place.");
  bind.method("squeeze_", nb::overload_cast<const Tensor&, IntList>(squeeze_), "self"_a, "dim"_a,
              "`squeeze`, in place.");
  bind.method("squeeze_", nb::overload_cast<const Tensor&>(squeeze_));
  bind.method("unsqueeze_", unsqueeze_, "self"_a, "dim"_a, "`unsqueeze`, in place.");
}

}  // namespace

STEPPE_BINDINGS(bind) {
  bind_diagonals(bind);
  bind_repeats(bind);
  bind_lists(bind);
  bind_strides(bind);
}

}  // namespace steppe::python
