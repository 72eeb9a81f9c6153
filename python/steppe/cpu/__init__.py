"""The CPU's counterpart of `steppe.cuda`."""

from steppe.cpu import amp as amp
