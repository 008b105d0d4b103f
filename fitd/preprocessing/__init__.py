"""Raw rows to tensors and back. Shared by the service, the workers and bundles."""
