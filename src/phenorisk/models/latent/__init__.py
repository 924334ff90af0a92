"""The latent factor core: x = loadings @ [scores, 1] + noise, with binary columns seen through a probit."""
