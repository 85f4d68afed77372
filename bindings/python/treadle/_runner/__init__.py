"""What `python -m treadle` does: runs a program in which `torch` means Treadle."""
