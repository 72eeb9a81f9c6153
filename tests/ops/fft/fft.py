"""Fourier transforms. A complex input is made of two real ones, and a result is seen as reals."""

from ops import ALL, DEVICE, DTYPE, WIDE_FLOATS, Op, function, normal, positive, sample

# Results are contiguous, where PyTorch's strides follow from the order of its passes.
OWN_STRIDES = ["strides"]


def as_reals(t, result):
    return t.view_as_real(result.clone()) if result.is_complex() else result


def of_reals(name):
    return lambda t, *args, **kwargs: as_reals(t, getattr(t.fft, name)(*args, **kwargs))


def of_complex(name):
    # The product, like the clone above, resolves the lazy conjugates of PyTorch.
    return lambda t, a, b, **kwargs: of_reals(name)(t, t.complex(a, b) * 1, **kwargs)


ALONG_ONE = [
    ((5, 12), {}),
    ((37,), {"norm": "ortho"}),
    ((9, 3, 4), {"dim": 0, "norm": "forward"}),
    ((2, 10), {"n": 7}),
    ((6, 2), {"n": 14, "dim": 0}),
]
ALONG_TWO = [((2, 6, 5), {}), ((4, 3, 5), {"s": (5, 4), "dim": (2, 0), "norm": "ortho"})]
ALONG_SEVERAL = [((3, 4, 5), {}), ((2, 5, 4), {"s": (3, 7), "norm": "forward"})]
BAD = {
    "": [((4,), {"n": 0}), ((4,), {"dim": 1}), ((4,), {"norm": "none"})],
    "2": [((4,), {}), ((4, 4), {"s": (4,)}), ((4, 4), {"dim": (0, 0)})],
    "n": [((4,), {"s": (2, 2)}), ((4, 4), {"s": (0, 4)})],
}


# For a constant spectrum, PyTorch's even samples are exact zeros, which leave no room for the
# rounding of a transform of half the length.
CONSTANT = {"irfft": ["expanded"], "hfft": ["expanded"]}


def transforms(stems, label, call, parts):
    """None is tried on an empty batch, where PyTorch fails."""

    def samples(cases):
        return [sample(*[normal(*shape)] * parts, **options) for shape, options in cases]

    return [
        Op(
            f"fft.{stem}{ending}{label}",
            call(stem + ending),
            samples(cases),
            WIDE_FLOATS,
            samples(BAD[ending]),
            skip=[*OWN_STRIDES, "degenerate", *CONSTANT.get(stem + ending, [])],
        )
        for stem in stems
        for ending, cases in (("", ALONG_ONE), ("2", ALONG_TWO), ("n", ALONG_SEVERAL))
    ]


def stft(t, signal, window, **options):
    return t.view_as_real(signal.stft(window=window, return_complex=True, **options))


def istft(t, real, imag, window, **options):
    return t.complex(real, imag).istft(window=window, **options)


def typed(*args, **kwargs):
    return sample(*args, dtype=DTYPE, device=DEVICE, **kwargs)


OPS = [
    *transforms(["fft", "ifft", "rfft", "ihfft"], "", of_reals, 1),
    *transforms(["fft", "ifft", "irfft", "hfft"], ".complex", of_complex, 2),
    *(
        Op(
            f"fft.{name}",
            of_reals(name),
            [normal(4, 5), sample(normal(3, 7, 2), dim=1)],
            ALL,
            tolerance=0,
            skip=[*OWN_STRIDES, "degenerate"],  # PyTorch refuses a 0-d input
        )
        for name in ("fftshift", "ifftshift")
    ),
    *(
        Op(f"fft.{name}", of_reals(name), [typed(8), typed(37, 0.3)], WIDE_FLOATS, [typed(-5)])
        for name in ("fftfreq", "rfftfreq")
    ),
    Op(
        "stft",
        stft,
        [
            sample(normal(2, 40), positive(16), n_fft=16),
            sample(normal(30), positive(6), n_fft=9, hop_length=4, win_length=6, center=False),
            sample(normal(20), positive(8), n_fft=8, normalized=True, onesided=False),
            sample(normal(20), positive(8), n_fft=8, pad_mode="constant"),
        ],
        WIDE_FLOATS,
        [
            sample(normal(20), positive(7), n_fft=8),
            sample(normal(5), positive(8), n_fft=8, center=False),
            sample(normal(20), positive(8), n_fft=8, hop_length=0),
        ],
        # A constant window keeps the first frame symmetric. PyTorch's imaginary parts are then
        # exact zeros, which leave no room for a rounding.
        skip=[*OWN_STRIDES, "degenerate", "expanded"],
    ),
    Op(
        "istft",
        istft,
        [
            sample(normal(2, 9, 6), normal(2, 9, 6), positive(16), n_fft=16),
            sample(normal(5, 7), normal(5, 7), positive(9), n_fft=9, hop_length=4, length=20),
            sample(normal(8, 4), normal(8, 4), positive(8), n_fft=8, center=False, normalized=True),
        ],
        WIDE_FLOATS,
        [sample(normal(6, 4), normal(6, 4), positive(8), n_fft=8)],
        skip=[*OWN_STRIDES, "degenerate"],
    ),
    *(
        Op(
            f"{name}_window",
            function(f"{name}_window"),
            [typed(37, False), typed(8), typed(1), typed(0), *more],
            WIDE_FLOATS,
            [typed(-1)],
        )
        for name, more in (
            ("hann", []),
            ("hamming", [typed(9, True, 0.6, 0.3)]),
            ("bartlett", []),
            ("kaiser", [typed(9, False, 3.5)]),
        )
    ),
    # Its ends are a difference that cancels to a rounding error.
    Op(
        "blackman_window",
        lambda t, *args, **kwargs: t.blackman_window(*args, **kwargs) + 1,
        [typed(37, False), typed(8), typed(1), typed(0)],
        WIDE_FLOATS,
        [typed(-1)],
    ),
]
