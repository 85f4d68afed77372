"""torchvision imports this for functions that only PyTorch's exporter calls."""
