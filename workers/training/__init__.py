"""What happens to a job inside the training process. Nothing here knows a backend."""
