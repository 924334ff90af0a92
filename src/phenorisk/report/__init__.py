"""The HTML page and the exported tables. This is the one place that hides small counts."""

from phenorisk.report.content import ReportContent, Section
from phenorisk.report.files import write_report
from phenorisk.report.spreadsheet import write_csv

__all__ = ["ReportContent", "Section", "write_csv", "write_report"]
