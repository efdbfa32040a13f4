"""The Python client."""

from onceflow.client.client import Client
from onceflow.client.views import Execution, HistoryEntry, Page, Summary

__all__ = ["Client", "Execution", "HistoryEntry", "Page", "Summary"]
