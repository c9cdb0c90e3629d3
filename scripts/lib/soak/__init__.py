"""The long runs of `scripts/soak`. Each has a module with `run`."""
