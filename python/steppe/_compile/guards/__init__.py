"""Finds the Python state that a call may have read, and makes checks that it has not changed."""

from steppe._compile.guards.origins import Unguardable
from steppe._compile.guards.watcher import Watcher

__all__ = ["Unguardable", "Watcher"]
