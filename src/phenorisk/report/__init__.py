"""The HTML page and the exported tables. This is the one place that hides small counts."""

from phenorisk.report.content import ReportContent
from phenorisk.report.files import write_csv, write_report

__all__ = ["ReportContent", "write_csv", "write_report"]
