"""From samples to frames, and from frames to summaries of a clip. Nothing here is fitted."""
