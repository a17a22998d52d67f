"""What PyTorch's ops mean."""
