"""Long runs against real `mirror` processes, behind `scripts/soak` and `scripts/check-data`."""
