"""Code shared by the maximum-likelihood and the Bayesian Gaussian mixture."""
