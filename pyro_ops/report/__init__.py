"""Self-contained HTML pages."""

from pyro_ops.report.report import write_report

__all__ = ["write_report"]
