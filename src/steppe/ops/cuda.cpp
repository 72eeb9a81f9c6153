#include "steppe/ops/cuda.h"

#include "steppe/core/error.h"
#include "steppe/core/matmul_precision.h"
#include "steppe/dispatch/cuda_loader.h"
#include "steppe/dispatch/launch.h"
#include "steppe/dispatch/observer.h"

namespace steppe::cuda {

using detail::cuda_backend;
using detail::fail;

namespace {

int resolve(int device) { return device == -1 ? current_device() : device; }

detail::CudaMemoryUse memory_use(int device) {
  detail::note_unrepeatable("reads a GPU's memory statistics");
  return cuda_backend().memory_use(resolve(device));
}

}  // namespace

bool is_available() { return detail::cuda_obstacle().empty(); }
int device_count() { return is_available() ? cuda_backend().device_count() : 0; }
int current_device() { return cuda_backend().current_device(); }
void set_device(int device) {
  detail::note_unrepeatable("chooses a GPU");
  cuda_backend().set_device(resolve(device));
}

DeviceProperties get_device_properties(int device) {
  const detail::CudaDeviceInfo info = cuda_backend().device_info(resolve(device));
  return {info.name, info.major, info.minor, info.multiprocessors, info.total_memory};
}

void synchronize(int device) {
  detail::note_unrepeatable("waits for a GPU");
  detail::without_host_lock([&] { cuda_backend().synchronize(resolve(device)); });
}

std::int64_t memory_allocated(int device) { return memory_use(device).allocated; }
std::int64_t max_memory_allocated(int device) { return memory_use(device).peak_allocated; }
std::int64_t memory_reserved(int device) { return memory_use(device).reserved; }

void reset_peak_memory_stats(int device) {
  detail::note_unrepeatable("resets a GPU's memory statistics");
  cuda_backend().reset_peak_memory(resolve(device));
}

void empty_cache() {
  detail::note_unrepeatable("empties the GPUs' cache");
  cuda_backend().empty_cache();
}

void allow_tf32(bool allowed) {
  set_float32_matmul_precision(allowed ? MatmulPrecision::High : MatmulPrecision::Highest);
  detail::set_cuda_flag(detail::CudaFlag::Tf32Convolutions, allowed);
}

bool allows_tf32() {
  return get_float32_matmul_precision() != MatmulPrecision::Highest ||
         detail::is_cuda_flag_set(detail::CudaFlag::Tf32Convolutions);
}

void use_deterministic_algorithms(bool mode) {
  detail::set_cuda_flag(detail::CudaFlag::Deterministic, mode);
}

Event::~Event() {
  if (handle_) cuda_backend().destroy_event(handle_);
}

void Event::record() {
  detail::note_unrepeatable("records a CUDA event");
  const int device = current_device();
  if (!handle_) {
    handle_ = cuda_backend().create_event(timed_, device);
    device_ = device;
  }
  if (device != device_) {
    fail("Event.record: the event belongs to cuda:", device_, ", but cuda:", device, " is current");
  }
  cuda_backend().record_event(handle_, device_);
}

bool Event::query() const { return !handle_ || cuda_backend().is_event_done(handle_); }

void Event::synchronize() const {
  if (handle_) detail::without_host_lock([&] { cuda_backend().wait_for_event(handle_, device_); });
}

float Event::elapsed_time(const Event& end) const {
  if (!timed_ || !end.timed_) {
    fail<ErrorKind::Value>("Event.elapsed_time: both events must be made with enable_timing");
  }
  if (!handle_ || !end.handle_) {
    fail<ErrorKind::Value>("Event.elapsed_time: both events must be recorded");
  }
  if (!query() || !end.query()) {
    fail("Event.elapsed_time: both events must be done; synchronize first");
  }
  return cuda_backend().milliseconds_between(handle_, end.handle_);
}

}  // namespace steppe::cuda
