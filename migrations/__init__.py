"""Alembic migrations, run by the service at start. Never edit a released one."""
