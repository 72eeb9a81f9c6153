"""Finds the forward op behind a failure or a NaN in the backward pass."""

import warnings

from steppe._C._functions import (
    is_anomaly_check_nan_enabled,
    is_anomaly_enabled,
    set_anomaly_enabled,
)


class set_detect_anomaly:
    """Sets anomaly detection at once, for all threads. A `with` block restores it afterwards.

    While it is on, an error in the backward pass says where the forward op was called. With
    `check_nan`, a gradient function that gives NaN is such an error.
    """

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._before = is_anomaly_enabled(), is_anomaly_check_nan_enabled()
        set_anomaly_enabled(mode, check_nan)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        set_anomaly_enabled(*self._before)


class detect_anomaly:
    """Turns anomaly detection on within a `with` block."""

    def __init__(self, check_nan: bool = True) -> None:
        warnings.warn("Anomaly detection is slow, and is meant for debugging", stacklevel=2)
        self.check_nan = check_nan
        self._entered: list[set_detect_anomaly] = []

    def __enter__(self) -> None:
        self._entered.append(set_detect_anomaly(True, self.check_nan))

    def __exit__(self, *exception: object) -> None:
        self._entered.pop().__exit__()
