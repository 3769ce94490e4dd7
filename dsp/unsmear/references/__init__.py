"""What was sent: patterns, the conventions in which they may come, and where they lie in some samples."""
