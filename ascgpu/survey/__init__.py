"""From scores over time to events, their totals and their page."""
