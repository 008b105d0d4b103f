"""Predictions and evaluations, in a CPU process of their own so that they never wait."""
