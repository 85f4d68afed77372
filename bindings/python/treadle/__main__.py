"""`python -m treadle script.py [args]` runs a PyTorch program as it is."""

from treadle._runner.launch import main

if __name__ == "__main__":
    main()
