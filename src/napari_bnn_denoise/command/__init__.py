"""The `bnn-denoise` command."""
