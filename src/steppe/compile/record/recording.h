#pragma once

#include "steppe/compile/record/autograd_graph.h"
#include "steppe/compile/record/recorder.h"
#include "steppe/compile/record/signature.h"

// One recorded call, in terms that hold for any call with the same signature.
namespace steppe::detail {

// Where a replay finds the memory of a Result or Bound buffer.
struct Slot {
  enum class Kind : std::uint8_t { Fresh, Known, Refill };

  bool operator==(const Slot&) const = default;

  Kind kind;
  std::int64_t which;  // the bytes of Fresh memory, or else an index
  Device device = {};  // of Fresh memory
};

// A tensor that a replay gives back.
struct Value {
  enum class Kind : std::uint8_t { Undefined, Known, Repeat, View };

  bool operator==(const Value&) const = default;

  Kind kind = Kind::Undefined;
  int index = 0;              // of the known tensor, or of the earlier value
  Access view = {};           // whose `buffer` is a slot
  bool is_grad_leaf = false;  // a leaf that requires grad
};

struct Segment {
  Trace trace;
  std::vector<Slot> slots;
  std::vector<Value> values;
};

// A result that is a view of another value, so that a write to either changes both grad_fns.
struct ViewOf {
  bool operator==(const ViewOf&) const = default;

  int view, source;
  ViewKind kind;
};

struct Recording {
  // Whether both calls did the same.
  bool agrees_with(const Recording& other) const;

  Signature signature;
  // Its values are the results, the new gradients, and then the source of each of `views`.
  Segment forward = {};
  std::vector<Refill> refills = {};
  std::vector<int> grad_owners = {};           // the known tensors that get those gradients
  std::vector<int> made_to_require_grad = {};  // the arguments that come to require grad
  std::vector<int> counted_writes = {};        // the known tensors whose version moves
  bool leaves_new_state = false;               // it captures memory that it allocated
  std::vector<ViewOf> views = {};
  AutogradGraph graph = {};
  // A replay throws if a mask has another count. It has then only advanced the default generator.
  bool assumes_shapes = false;
};

// What a front end does while it is recorded. Either may throw Refusal.
struct RecordedSteps {
  std::function<std::vector<Tensor>()> run;  // gives the tensors among the results
  std::function<std::vector<Tensor>()>
      find_captures;  // afterwards, the tensors that the function reaches
  std::function<std::string()> locate;
  // Whether each tensor from outside that the call uses, its arguments aside, is captured too.
  // `find_captures` may then be empty.
  bool captures_what_it_uses = false;
  // With that, whether a mask may be taken to keep its count of true elements.
  bool may_assume_shapes = false;
  // Whether the call may read values that do not depend on its arguments. The front end must then
  // refuse a recording that has refills or writes to a captured tensor.
  bool captures_are_fixed = false;
};

// Makes the call. Throws Refusal, once it is over, if it cannot be replayed.
Recording record_call(std::span<const Tensor> arguments, const RecordedSteps& steps);

}  // namespace steppe::detail
