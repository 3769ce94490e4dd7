"""What trains in a recording or at the head of a pipe: a reference or a blind start, and the sizes that it shows."""
