"""What the CPU kernels run on."""

from steppe import _C


def get_cpu_capability() -> str:
    """The SIMD target in use: "AVX2", "AVX512", or as in PyTorch "DEFAULT" for NEON."""
    target = _C._simd_target().upper()
    return target if target.startswith("AVX") else "DEFAULT"
