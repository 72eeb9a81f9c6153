"""Explains why a PyTorch or a steppe program is slow. See docs/guides/doctor.md."""

from steppe.doctor._report import Finding, Report
from steppe.doctor._watch import watch

__all__ = ["Finding", "Report", "watch"]
