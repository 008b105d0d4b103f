"""Uploaded weights: reading and storing them, and matching their tensors to a model's layers."""
