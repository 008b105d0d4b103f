"""The job spec. It is data, never code: every name in it is looked up in a fixed table."""
