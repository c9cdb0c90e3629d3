"""The route-compromise experiments. Each module named in `scripts/attack` has `run(job)`."""
