// A graph is the list of the tasks that were captured, each with its own copy of its arguments.
#include <cuda_runtime.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <deque>
#include <memory>

#include "rules.h"

namespace {
std::atomic<int> open_captures = 0;
}

bool emulation::is_capture_open() { return open_captures > 0; }

struct CUgraphNode_st {
  std::size_t index;
};

struct CUgraph_st {
  std::vector<emulation::Task> tasks;
  std::deque<CUgraphNode_st> nodes;
  cudaGraphNode_t newest = nullptr;
};

struct CUgraphExec_st {
  std::vector<emulation::Task> tasks;
};

struct CUstream_st {
  std::unique_ptr<CUgraph_st> captured;
};

void emulation::enqueue(cudaStream_t stream, Task task) {
  if (stream == cudaStreamLegacy) return on_device([&] { task.run(task); });
  CUgraph_st& graph = *stream->captured;
  graph.newest = &graph.nodes.emplace_back(CUgraphNode_st{graph.tasks.size()});
  graph.tasks.push_back(std::move(task));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  if (stream == cudaStreamLegacy || stream->captured) return cudaErrorStreamCaptureUnsupported;
  stream->captured = std::make_unique<CUgraph_st>();
  ++open_captures;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long*, cudaGraph_t*,
                                     const cudaGraphNode_t** nodes,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData**,
#endif
                                     size_t* count) {
  *status = cudaStreamCaptureStatusActive;
  *nodes = &stream->captured->newest;
  *count = stream->captured->newest != nullptr;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = stream->captured.release();
  --open_captures;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long) {
  if (std::getenv("STEPPE_EMULATION_REFUSES_GRAPHS")) return cudaErrorNotSupported;
  *executable = new CUgraphExec_st{graph->tasks};
  return cudaSuccess;
}

cudaError_t cudaGraphExecKernelNodeSetParams(cudaGraphExec_t executable, cudaGraphNode_t node,
                                             const cudaKernelNodeParams* params) {
  emulation::Task& task = executable->tasks[node->index];
  if (task.kernel != params->func) return cudaErrorInvalidValue;
  task.blocks = params->gridDim.x;
  std::memcpy(task.arguments.data(), params->kernelParams[0], task.arguments.size());
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t) {
  emulation::on_device([&] {
    for (const emulation::Task& task : executable->tasks) task.run(task);
  });
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}
