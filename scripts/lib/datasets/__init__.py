"""The checks of `scripts/check-data` that put public data through the guard."""
