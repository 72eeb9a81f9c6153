"""Signal processing."""

from steppe.signal import windows as windows
