"""The deployment guide, followed on machines that are containers."""
