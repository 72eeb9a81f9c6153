"""All that CUDA refuses in the table of ops. Every other case must run there.

The table in docs/reference/cuda.md has the same features and the same names.
"""

import re

# For each feature, in the words of its error, the ops that need it.
REFUSED = {
    "factorisations": """cholesky cholesky_inverse cholesky_solve cond det eig eigh eigvals
        eigvalsh geqrf householder_product inv inverse ldl_factor ldl_solve logdet lstsq lu
        lu_factor lu_solve lu_unpack matrix_exp matrix_norm matrix_power matrix_rank matrix_sqrth
        norm orgqr ormqr pca_lowrank pinv pinverse linalg.polar qr slogdet solve solve_triangular
        svd svd_lowrank svdvals tensorinv tensorsolve triangular_solve""",
    "Fourier transforms": "fft ifft rfft irfft hfft ihfft stft istft",
    "this function of complex tensors": """sqrt rsqrt pow exp2 expm1 log log2 log10 log1p sigmoid
        sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh""",
    "the reduction 'prod'": "scatter_reduce index_reduce scatter",
    "blending uint8 images": "interpolate",
    "ctc_loss": "ctc_loss",
    "multilabel_margin_loss": "multilabel_margin_loss",
    "fractional_max_pool": "fractional_max_pool2d fractional_max_pool3d",
}
REFUSED = {feature: names.split() for feature, names in REFUSED.items()}


def _blends_bytes(case):
    if case.dtype != "uint8" or "antialias" not in case.op.name:
        return False
    return case.sample.kwargs.get("size") != case.sample.args[0].shape[2:]


# Ops of which only some cases need the feature.
_ONLY_IF = {
    "matrix_power": lambda case: case.sample.args[1] < 0,
    "matrix_norm": lambda case: "singular values" in case.op.name,
    "norm": lambda case: "nuc" in case.op.name,
    "scatter_reduce": lambda case: case.op.name.endswith("prod"),
    "index_reduce": lambda case: case.op.name.endswith("prod"),
    "scatter": lambda case: case.sample.kwargs.get("reduce") == "multiply",
    "interpolate": _blends_bytes,
    **dict.fromkeys(
        REFUSED["this function of complex tensors"],
        lambda case: case.op.name.startswith("complex "),
    ),
}
# A record's name is its op's, with a namespace, a variant or a remark.
_RECORD = re.compile(r"(?:linalg\.(?!polar)|fft\.|Tensor\.|complex )?(linalg\.polar|\w+)")
_VARIANT = re.compile(r"(_ex|_|(?<=fft)[2n])$")
_FEATURES = {name: feature for feature, names in REFUSED.items() for name in names}


def listed_name(op):
    return _VARIANT.sub("", _RECORD.match(op.name)[1])


def missing_feature(case):
    """What CUDA lacks for the case, or None if it must run."""
    name = listed_name(case.op)
    return _FEATURES.get(name) if name not in _ONLY_IF or _ONLY_IF[name](case) else None


def refusal_of(feature):
    """The pattern of the error, which begins with an op's name."""
    missing = "there is no CUDA kernel"
    return rf"^({feature}: {missing}|[\w.]+: {missing} for {feature}); move"
