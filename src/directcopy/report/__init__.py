"""One offline page that shows what a run learned."""

from directcopy.report.page import write_report

__all__ = ["write_report"]
