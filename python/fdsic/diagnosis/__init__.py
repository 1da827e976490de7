"""What is in a tx and rx pair, from the canceller's status and direct tests on excerpts."""
