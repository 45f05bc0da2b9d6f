"""The summary of a result, its diagnostics, and their text, chart and page."""
