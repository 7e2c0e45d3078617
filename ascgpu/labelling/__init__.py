"""From recordings without labels to a table of them: picking, searching, and the page."""
