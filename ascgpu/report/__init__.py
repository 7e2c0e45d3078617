"""Showing results: terminal tables, SVG charts, a run's page and a sweep's summary. No torch."""
