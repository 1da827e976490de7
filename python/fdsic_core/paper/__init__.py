"""The paper's model and its baselines, compiled into filters."""
