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

nb::object named_pair(const Tensor& values, const Tensor& indices) {
  static const nb::handle type =
      nb::object(nb::module_::import_("steppe._tuples").attr("ValuesAndIndices")).release();
  return type(values, indices);
}

}  // namespace steppe::python
