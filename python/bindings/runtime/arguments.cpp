#include "bindings/runtime/arguments.h"

namespace steppe::python {

detail::Dims sizes_from(const nb::args& args) {
  detail::Dims sizes;
  if (args.size() == 0 || !read_ints(args.size() == 1 ? args[0].ptr() : args.ptr(), sizes)) {
    detail::fail<ErrorKind::Type>("size: expected integers or a tuple of them, but got ",
                                  nb::repr(args).c_str());
  }
  return sizes;
}

std::vector<Tensor> tensors_from(const char* op, const nb::args& args) {
  const bool packed = args.size() == 1 && !is_tensor(args[0].ptr());
  std::vector<Tensor> tensors;
  if (!read_tensors(packed ? args[0].ptr() : args.ptr(), tensors)) {
    detail::fail<ErrorKind::Type>(op, ": expected tensors, or one sequence of them");
  }
  return tensors;
}

nb::object named_tuple(const char* type, const nb::tuple& items) {
  static const nb::handle module = nb::module_::import_("steppe._tuples").release();
  return module.attr(type)(*items);
}

nb::object named_pair(const Tensor& values, const Tensor& indices) {
  static const nb::handle type =
      nb::object(nb::module_::import_("steppe._tuples").attr("ValuesAndIndices")).release();
  return type(values, indices);
}

}  // namespace steppe::python
