"""What travels between a client and the service: wire models, the binary codec and close codes. No I/O."""
