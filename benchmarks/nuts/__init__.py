"""Times steppe's NUTS beside NumPyro's, and its gradients beside JAX's and Stan's."""
