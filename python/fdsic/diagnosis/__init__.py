"""What is in a tx and rx pair, measured on excerpts and independently of the canceller."""
