"""Training, export and the papers' experiments. Never imports GNU Radio."""
