"""What a filter is: its basis, the window it is fitted to, and its folding into short FIRs."""
