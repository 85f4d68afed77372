"""torchvision imports this for functions that only PyTorch's compiler calls."""
