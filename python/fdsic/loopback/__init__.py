"""What `apps/fd_loopback.py` and `apps/fd_capture.py` are made of."""
