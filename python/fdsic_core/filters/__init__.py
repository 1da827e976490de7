"""What a filter is: its basis, the window it is fitted to, and the FIRs that run it."""
