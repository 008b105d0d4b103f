"""The HTTP API and its state. Never imports TensorFlow, Keras or JAX."""
