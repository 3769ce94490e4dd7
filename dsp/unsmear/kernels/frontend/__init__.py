"""The front end's parts: mixer, matched filter, clock recovery and carrier recovery."""
