"""The pages that a browser gets."""

from fastapi import FastAPI


def install(app: FastAPI) -> None:
    """Adds their routes."""
