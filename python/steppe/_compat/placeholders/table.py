"""The table of placeholders: for each module, the names that it only appears to have.

A name that packages look for with `hasattr` before they call it must stay out, so that they take
their other path. A real module gets its rows by calling `extend`.
"""

import types
import typing

import steppe
from steppe._compat.placeholders.rows import (
    Rows,
    classes,
    contexts,
    decorators,
    dtypes,
    enumeration,
    errors,
    functions,
    no_ops,
    operators,
    probes,
    records,
    registrations,
    same_as,
    values,
)

_ABSENT_ACCELERATOR = [
    probes(False, "is_available is_bf16_supported is_current_stream_capturing is_initialized"),
    probes(0, "device_count max_memory_allocated memory_allocated memory_reserved"),
    no_ops("empty_cache manual_seed manual_seed_all reset_peak_memory_stats seed"),
    functions("get_rng_state set_rng_state synchronize"),
]

_HOOKS = "distributed.algorithms.ddp_comm_hooks"
_FSDP = "distributed.fsdp"
_FSDP_OPTIONS = """BackwardPrefetch CPUOffload FullOptimStateDictConfig FullStateDictConfig
    MixedPrecision ShardedOptimStateDictConfig ShardedStateDictConfig ShardingStrategy
    StateDictType"""

_TABLE: dict[str, list[Rows]] = {
    "": [
        dtypes("float8_e4m3fn", min=-448.0, max=448.0, eps=2**-3, tiny=2**-6),
        dtypes("float8_e4m3fnuz", min=-240.0, max=240.0, eps=2**-3, tiny=2**-7),
        dtypes("float8_e5m2", min=-57344.0, max=57344.0, eps=2**-2, tiny=2**-14),
        dtypes("float8_e5m2fnuz", min=-57344.0, max=57344.0, eps=2**-2, tiny=2**-15),
        dtypes("float8_e8m0fnu", min=2**-127, max=2.0**127, eps=1.0, tiny=2**-127),
        dtypes("qint8 quint8 quint4x2 quint2x4"),
        dtypes("qint32", itemsize=4),
        dtypes("complex32", itemsize=4),
        classes("Event PyTorchFileReader Stream SymBool SymFloat SymInt"),
        probes(False, "is_inference_mode_enabled"),
        same_as("_C", "Graph Value"),
        same_as("jit", "ScriptFunction ScriptModule"),
        values(torch=steppe),  # PyTorch imports itself, and some annotations rely on it
    ],
    "_C": [
        probes(False, "_cuda_isInBadFork _jit_can_fuse_on_cpu _jit_can_fuse_on_gpu"),
        probes("privateuseone", "_get_privateuse1_backend_name"),
        no_ops("""_cuda_clearCublasWorkspaces _jit_override_can_fuse_on_cpu
            _jit_override_can_fuse_on_gpu _jit_set_profiling_executor _jit_set_profiling_mode
            _jit_set_texpr_fuser_enabled _log_api_usage_once"""),
        classes("Graph Value"),
        values(_TensorMeta=type, _distributed_c10d=types.SimpleNamespace(Reducer=typing.Any)),
        enumeration("DispatchKey", "AutocastCPU AutocastCUDA AutocastXPU"),
        same_as("_compat.custom_ops", "DispatchKeySet _ExcludeDispatchKeyGuard"),
        same_as("cuda", "_CudaDeviceProperties=DeviceProperties"),
    ],
    # Accelerators
    "autograd.profiler": [classes("emit_itt emit_nvtx")],
    "backends": [],
    "backends.cuda": [
        no_ops("enable_cudnn_sdp enable_flash_sdp enable_math_sdp enable_mem_efficient_sdp"),
        contexts("sdp_kernel"),
    ],
    "backends.mkl": [probes(False, "is_available")],
    "backends.mkldnn": [probes(False, "is_available"), values(enabled=False), contexts("flags")],
    "backends.mps": [probes(False, "is_macos13_or_newer is_macos_or_newer")],
    "backends.opt_einsum": [probes(False, "is_available"), values(enabled=False, strategy=None)],
    "backends.quantized": [values(engine="none", supported_engines=["none"])],
    "cuda": [
        probes(False, "is_current_stream_capturing"),
        same_as("cuda", "is_initialized=is_available"),
        values(default_generators=()),
        classes("CUDAGraph Stream StreamContext graph"),
        functions("current_stream default_stream mem_get_info memory_stats memory_summary stream"),
        same_as("cuda", "reset_max_memory_allocated=reset_peak_memory_stats"),
    ],
    "cuda.nvtx": [no_ops("mark range_pop range_push"), contexts("range")],
    "mps": [
        *_ABSENT_ACCELERATOR,
        probes(0, "current_allocated_memory driver_allocated_memory recommended_max_memory"),
    ],
    "mtia": _ABSENT_ACCELERATOR,
    "xpu": [
        *_ABSENT_ACCELERATOR,
        classes("Event Stream device"),
        functions("""current_device get_device_capability get_device_name get_device_properties
            get_rng_state_all set_device set_rng_state_all"""),
    ],
    # TorchScript
    "_jit_internal": [
        decorators("_copy_to_script_wrapper"),
        same_as("jit", "Final is_scripting"),
    ],
    "jit": [
        classes("RecursiveScriptModule"),
        errors(RuntimeError, "Error"),
        decorators("_overload _overload_method interface"),
        no_ops("enable_onednn_fusion set_fusion_strategy"),
        contexts("optimized_execution"),
        functions("freeze load optimize_for_inference save"),
    ],
    "jit.annotations": [
        values(**{name: getattr(typing, name) for name in "Any Dict List Optional Tuple".split()}),
        classes("BroadcastingList1 BroadcastingList2 BroadcastingList3"),
    ],
    # PyTorch's compiler
    "_dynamo": [
        same_as("_dynamo.eval_frame", "OptimizedModule"),
        same_as("compiler", "allow_in_graph assume_constant_result disable is_compiling reset"),
        no_ops("graph_break mark_dynamic mark_static mark_static_address maybe_mark_dynamic"),
        functions("explain export optimize"),
    ],
    "_dynamo._trace_wrapped_higher_order_op": [contexts("TransformGetItemToIndex")],
    "_dynamo.config": [
        values(cache_size_limit=32, recompile_limit=32, suppress_errors=False, verbose=False),
        values(capture_dynamic_output_shape_ops=False, capture_scalar_outputs=False),
        contexts("patch"),
    ],
    "_dynamo.eval_frame": [
        same_as("_compile", "OptimizedModule=CompiledModule"),
        probes(False, "is_dynamo_supported"),
    ],
    "_dynamo.utils": [probes(False, "is_compile_supported")],
    "_higher_order_ops.associative_scan": [functions("associative_scan")],
    "_inductor.config": [values(coordinate_descent_tuning=False, fx_graph_cache=False)],
    "_inductor.config.triton": [values(cudagraphs=False, unique_kernel_names=False)],
    "_prims_common": [
        same_as("", "is_contiguous_or_false=Tensor.is_contiguous"),
        no_ops("alert_not_deterministic"),  # the CPU always is
    ],
    "_subclasses": [classes("FakeTensor FakeTensorMode")],
    "_subclasses.fake_tensor": [
        same_as("_subclasses", "FakeTensor FakeTensorMode"),
        probes(False, "is_fake"),
    ],
    "compiler": [no_ops("cudagraph_mark_step_begin"), decorators("nested_compile_region")],
    "nn.attention": [],
    "nn.attention.flex_attention": [
        classes("AuxRequest"),
        classes("BlockMask", methods="from_kv_blocks"),
        functions("and_masks create_block_mask create_mask flex_attention or_masks"),
        values(_DEFAULT_SPARSE_BLOCK_SIZE=128),
    ],
    "utils": [],
    "utils._python_dispatch": [
        classes("TorchDispatchMode"),
        probes(False, "is_traceable_wrapper_subclass"),
    ],
    "utils.cpp_extension": [
        values(CUDA_HOME=None),
        functions("BuildExtension CUDAExtension CppExtension load load_inline"),
    ],
    "utils._sympy.numbers": [classes("IntInfinity")],
    "utils._sympy.value_ranges": [classes("ValueRanges")],
    # Graphs and their export
    "export": [classes("Dim ExportedProgram"), functions("export load save")],
    "export.decomp_utils": [classes("CustomDecompTable")],
    "fx": [
        classes("Graph GraphModule Interpreter Node Proxy Tracer Transformer"),
        decorators("wrap"),
        functions("symbolic_trace"),
    ],
    "fx._pytree": [no_ops("register_pytree_flatten_spec"), functions("tree_flatten_spec")],
    "fx._symbolic_trace": [probes(False, "is_fx_symbolic_tracing is_fx_tracing")],
    "fx.experimental.symbolic_shapes": [
        errors(RuntimeError, "GuardOnDataDependentSymNode"),
        values(guard_or_false=bool, guard_or_true=bool, statically_known_true=bool),
    ],
    "fx.graph": [same_as("fx", "Graph")],
    "fx.graph_module": [
        same_as("fx", "GraphModule"),
        classes("_CodeOnlyModule"),
        functions("_copy_attr"),
        values(_USER_PRESERVED_ATTRIBUTES_KEY="_user_preserved_attributes"),
    ],
    "fx.node": [
        same_as("fx", "Node"),
        values(Argument=typing.Any, Target=typing.Any),
        functions("map_arg"),
    ],
    "fx.passes.infra.pass_base": [classes("PassResult")],
    "fx.proxy": [same_as("fx", "Proxy")],
    "onnx": [
        probes(False, "is_in_onnx_export"),
        no_ops("register_custom_op_symbolic"),
        classes("ONNXProgram"),
        enumeration("OperatorExportTypes", "ONNX ONNX_ATEN ONNX_ATEN_FALLBACK ONNX_FALLTHROUGH"),
        enumeration("TrainingMode", "EVAL PRESERVE TRAINING"),
        functions("export"),
    ],
    "onnx.symbolic_helper": [registrations("parse_args")],
    "onnx.symbolic_opset11": [functions("select squeeze unsqueeze")],
    # Registered operators
    "_custom_ops": [functions("get_ctx")],
    "library": [
        same_as("_compat.custom_ops", "Library custom_op register_autograd register_fake"),
        same_as("_compat.custom_ops", "impl_abstract=register_fake"),
        registrations("register_vmap"),
        functions("get_ctx opcheck"),
    ],
    "ops": [same_as("_compat.custom_ops", "load_library")],
    "ops.aten": [
        # Their overloads tell which arguments `steppe._foreach_*` take.
        operators("_foreach_add_ _foreach_div", "List Scalar ScalarList Tensor"),
        operators("_foreach_maximum_", "List Scalar ScalarList"),
        operators("""_assert_scalar _assert_tensor_metadata _grouped_mm bincount index_put mm
            sym_constrain_range_for_size"""),
        operators("_assert_async", "default msg"),
        operators("masked_fill", "Scalar Tensor"),
        operators("repeat_interleave", "self_Tensor self_int"),
    ],
    "ops.image": [
        same_as(
            "_compat.image_codecs",
            """decode_gif decode_image decode_jpeg decode_png decode_webp
            encode_jpeg encode_png read_file write_file""",
        )
    ],
    "ops.torchvision": [
        probes(-1, "_cuda_version"),
        same_as("_compat.detection_ops", "nms roi_align roi_pool"),
        operators("""_deform_conv2d_backward _ps_roi_align_backward _ps_roi_pool_backward
            _roi_align_backward _roi_pool_backward box_iou_rotated deform_conv2d ps_roi_align
            ps_roi_pool qnms qroi_align"""),
    ],
    # Quantisation
    "ao.quantization": [
        classes("DeQuantStub QConfig QuantStub"),
        functions("""convert fuse_modules fuse_modules_qat get_default_qat_qconfig
            get_default_qconfig prepare prepare_qat quantize_dynamic"""),
    ],
    "ao.quantization.fx._decomposed": [],
    "ops.quantized_decomposed": [operators("dequantize_per_channel")],
    "quantization": [same_as("ao.quantization", "DeQuantStub QuantStub quantize_dynamic")],
    # Several processes
    "distributed": [
        classes("DeviceMesh FileStore Store TCPStore"),
        functions("init_device_mesh"),
        same_as("distributed.distributed_c10d", "is_xccl_available"),
    ],
    "distributed._composable.fsdp": [same_as(_FSDP, "FSDPModule fully_shard")],
    "distributed._functional_collectives": [
        classes("AsyncCollectiveTensor"),
        functions("all_gather_tensor all_to_all_single all_to_all_single_autograd wait_tensor"),
    ],
    "distributed._tensor": [same_as("distributed.tensor", "DTensor Replicate Shard")],
    f"{_HOOKS}.default_hooks": [
        functions("""allreduce_hook bf16_compress_hook bf16_compress_wrapper fp16_compress_hook
            fp16_compress_wrapper""")
    ],
    f"{_HOOKS}.post_localSGD_hook": [classes("PostLocalSGDState"), functions("post_localSGD_hook")],
    f"{_HOOKS}.powerSGD_hook": [
        classes("PowerSGDState"),
        functions("batched_powerSGD_hook powerSGD_hook"),
    ],
    "distributed.algorithms.join": [classes("Join")],
    "distributed.constants": [same_as("distributed", "default_pg_timeout")],
    "distributed.device_mesh": [same_as("distributed", "DeviceMesh init_device_mesh")],
    "distributed.distributed_c10d": [probes(False, "is_xccl_available")],
    "distributed.elastic.multiprocessing.errors": [errors(Exception, "ChildFailedError")],
    _FSDP: [
        classes("""CPUOffload CPUOffloadPolicy FSDPModule FullOptimStateDictConfig
            FullStateDictConfig FullyShardedDataParallel MixedPrecision MixedPrecisionPolicy
            OffloadPolicy ShardedOptimStateDictConfig ShardedStateDictConfig"""),
        enumeration("BackwardPrefetch", "BACKWARD_PRE BACKWARD_POST"),
        enumeration(
            "ShardingStrategy", "FULL_SHARD SHARD_GRAD_OP NO_SHARD HYBRID_SHARD _HYBRID_SHARD_ZERO2"
        ),
        enumeration("StateDictType", "FULL_STATE_DICT LOCAL_STATE_DICT SHARDED_STATE_DICT"),
        functions("fully_shard register_fsdp_forward_method"),
    ],
    f"{_FSDP}.api": [same_as(_FSDP, _FSDP_OPTIONS)],
    f"{_FSDP}.fully_sharded_data_parallel": [
        same_as(_FSDP, f"FullyShardedDataParallel {_FSDP_OPTIONS}")
    ],
    f"{_FSDP}.sharded_grad_scaler": [classes("ShardedGradScaler")],
    f"{_FSDP}.wrap": [
        classes("ModuleWrapPolicy"),
        functions("size_based_auto_wrap_policy transformer_auto_wrap_policy"),
    ],
    "distributed.nn": [],  # real, and reached without an import
    "distributed.optim": [
        classes("DistributedOptimizer PostLocalSGDOptimizer ZeroRedundancyOptimizer")
    ],
    "distributed.tensor": [
        classes("DTensor", methods="from_local"),
        classes("Placement"),
        records("Partial", "reduce_op"),
        records("Replicate"),
        records("Shard", "dim"),
        functions("distribute_module distribute_tensor"),
    ],
    "distributed.tensor._utils": [functions("compute_local_shape_and_global_offset")],
    "distributed.tensor.parallel": [
        classes("ColwiseParallel RowwiseParallel SequenceParallel"),
        functions("parallelize_module"),
    ],
    "distributed.tensor.placement_types": [
        same_as("distributed.tensor", "Partial Placement Replicate Shard"),
        classes("_StridedShard"),
    ],
}


def _by_module() -> dict[str, Rows]:
    modules: dict[str, Rows] = {}
    for path, groups in _TABLE.items():
        module = f"steppe.{path}".rstrip(".")
        modules.setdefault(module, {}).update(row for rows in groups for row in rows.items())
        while module := module.rpartition(".")[0]:
            modules.setdefault(module, {})
    return modules


#: The rows of each module by its full name, with the packages above them.
MODULES = _by_module()
