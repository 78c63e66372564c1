"""Looking through a folder of normal images for outliers, copies and wrong labels."""

from oodgate.audit.findings import Audit, Finding, audit

__all__ = ["Audit", "Finding", "audit"]
