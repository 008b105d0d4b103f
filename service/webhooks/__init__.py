"""Telling another system that a job has ended. A URL or a secret is never shown or logged."""
