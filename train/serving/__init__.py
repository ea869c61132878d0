"""Score online requests with a saved model. It imports neither `deltalake` nor training code."""
