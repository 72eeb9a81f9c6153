#pragma once

#include <cstdint>
#include <string>

// Control of the CUDA back end, which is loaded on first use. Where it cannot be, a function that
// needs a device throws an error that says what is missing. Device -1 is the current one.
namespace steppe::cuda {

bool is_available();
int device_count();

// The calling thread's device, which "cuda" without an index means.
int current_device();
void set_device(int device);

struct DeviceProperties {
  std::string name;
  int major, minor;
  int multi_processor_count;
  std::int64_t total_memory;
};
DeviceProperties get_device_properties(int device = -1);

// Waits for all queued work, and throws for the first bad index that it met.
void synchronize(int device = -1);

// Bytes that tensors hold, the most that they have held, and bytes taken from the driver.
std::int64_t memory_allocated(int device = -1);
std::int64_t max_memory_allocated(int device = -1);
std::int64_t memory_reserved(int device = -1);
void reset_peak_memory_stats(int device = -1);
// Gives the driver back the memory that no tensor holds.
void empty_cache();

// Whether float32 matmul and convolution may round their inputs to 10 bits of mantissa to use the
// tensor cores. They may not until this is called. For products it sets the float32 matmul
// precision.
void allow_tf32(bool allowed);
// Whether either may.
bool allows_tf32();

// Whether every op must give the same bits on each call, at some cost in time.
void use_deterministic_algorithms(bool mode);

// A point in a device's queue of work. It belongs to the device that first records it.
class Event {
 public:
  explicit Event(bool enable_timing = false) : timed_(enable_timing) {}
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  void record();
  // Whether the work before it is done. An event that was never recorded has none.
  bool query() const;
  void synchronize() const;
  // Milliseconds from this event to `end`. Both must be timed, recorded and done.
  float elapsed_time(const Event& end) const;

 private:
  bool timed_;
  int device_ = -1;
  void* handle_ = nullptr;
};

}  // namespace steppe::cuda
