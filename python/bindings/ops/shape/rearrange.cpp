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

// `dim` is 0 for vsplit, 1 for hsplit, which splits a vector too, and 2 for dsplit.
void bind_split(Binder& bind, const char* name, int dim) {
  const auto axis = [name, dim](const Tensor& input) {
    const int least = dim == 0 ? 2 : dim == 1 ? 1 : 3;
    if (input.dim() < least) {
      detail::fail(name, ": expected ", least, " or more dimensions, but got ", input.sizes());
    }
    return std::min(dim, input.dim() - 1);
  };
  bind.function_and_method(
      name,
      [name, axis](const Tensor& input, std::int64_t sections) {
        const int d = axis(input);
        if (sections <= 0 || input.size(d) % sections != 0) {
          detail::fail(name, ": cannot split size ", input.size(d), " into ", sections,
                       " equal sections");
        }
        return tensor_split(input, sections, d);
      },
      "input"_a, "sections"_a,
      detail::join({"`tensor_split` along dimension ", dim, ", into equal parts or at indices."})
          .c_str());
  bind.function_and_method(
      name,
      [axis](const Tensor& input, IntList indices) {
        return tensor_split_at(input, indices, axis(input));
      },
      "input"_a, "indices"_a);
}

void bind_triangle_indices(Binder& bind, const char* name, decltype(&tril_indices) op) {
  bind.function(
      name,
      [op](std::int64_t row, std::int64_t col, std::int64_t offset, OptionalDType dtype,
           OptionalDevice device) {
        const Device place = tensor_options(dtype, device, false).device.value_or(Device{});
        return to(op(row, col, offset), place, dtype.value_or(DType::Int64));
      },
      "row"_a, "col"_a, "offset"_a = 0, nb::kw_only(), "dtype"_a = nb::none(),
      "device"_a = nb::none(),
      "The rows and the columns of the triangle's elements, in shape (2, n).");
}

void bind_diagonals(Binder& bind) {
  bind.function_and_method("diagflat", diagflat, "input"_a, "offset"_a = 0,
                           "`diag` of the flattened input.");
  bind.method("fill_diagonal_", fill_diagonal_, "self"_a, "fill_value"_a, "wrap"_a = false,
              "Fills the main diagonal. With `wrap`, it starts again in a tall matrix.");
  bind_triangle_indices(bind, "tril_indices", tril_indices);
  bind_triangle_indices(bind, "triu_indices", triu_indices);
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
  bind.function_and_method("fliplr", fliplr, "input"_a, "`flip` along dimension 1.");
  bind.function_and_method("flipud", flipud, "input"_a, "`flip` along dimension 0.");
  bind.function_and_method("rot90", rot90, "input"_a, "k"_a = 1, "dims"_a = nb::make_tuple(0, 1),
                           "A copy, turned `k` quarters from the first of `dims` to the second.");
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

  bind_split(bind, "vsplit", 0);
  bind_split(bind, "hsplit", 1);
  bind_split(bind, "dsplit", 2);
  bind.function_and_method("split_with_sizes", split_with_sizes, "input"_a, "split_sizes"_a,
                           "dim"_a = 0, "Views of parts of the listed sizes.");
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

  bind.method(
      "resize_",
      [](const Tensor& self, IntList size, std::optional<MemoryFormat> format) {
        return resize_(self, size, format.value_or(MemoryFormat::Preserve));
      },
      "self"_a, "size"_a, nb::kw_only(), "memory_format"_a = nb::none(),
      "Gives the tensor another shape over its memory. Added elements are unset.");
  bind.make_variadic("resize_");
  bind.function_and_method(
      "resize_as_",
      [](const Tensor& self, const Tensor& model, std::optional<MemoryFormat> format) {
        if (format == MemoryFormat::Preserve) {
          format = !detail::suggests_channels_last(model.sizes(), model.strides())
                       ? MemoryFormat::Contiguous
                   : model.dim() == 4 ? MemoryFormat::ChannelsLast
                                      : MemoryFormat::ChannelsLast3d;
        }
        return resize_(self, model.sizes(), format.value_or(MemoryFormat::Preserve));
      },
      "input"_a, "the_template"_a, nb::kw_only(), "memory_format"_a = nb::none(),
      "`resize_` to the shape of another tensor.");
  bind.method("swapdims_", transpose_, "self"_a, "dim0"_a, "dim1"_a, "`swapdims`, in place.");
  bind.method("swapaxes_", transpose_, "self"_a, "axis0"_a, "axis1"_a, "`swapaxes`, in place.");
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
