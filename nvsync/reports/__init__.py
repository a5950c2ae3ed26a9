"""Problems as findings at the user's own lines, and findings as text, JSON and a page."""

from nvsync.reports.findings import Collector
from nvsync.reports.names import find_kernel, source_name
from nvsync.reports.never_ran import never_ran
from nvsync.reports.parameters import parameter_index, parameter_names
from nvsync.reports.parts import Finding, LaunchLabel, Site
from nvsync.reports.report import Report
from nvsync.reports.search_summary import Repeat, Search
from nvsync.reports.sites import untried_pairs
from nvsync.reports.sources import Sources

__all__ = [
    "Collector",
    "Finding",
    "LaunchLabel",
    "Repeat",
    "Report",
    "Search",
    "Site",
    "Sources",
    "find_kernel",
    "never_ran",
    "parameter_index",
    "parameter_names",
    "source_name",
    "untried_pairs",
]
