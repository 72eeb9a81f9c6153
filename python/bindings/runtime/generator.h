#pragma once

#include "steppe/ops/random/random.h"

namespace steppe::python {

struct PyGenerator {
  Generator stream;
  Device device;  // only reported: a stream serves every device
};

inline const Generator& stream_of(const PyGenerator* generator) {
  return generator ? generator->stream : default_generator();
}

}  // namespace steppe::python
