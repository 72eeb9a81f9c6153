"""The handle that registering a hook on a module or an optimizer gives."""

from steppe._hooks import RemovableHandle as RemovableHandle
