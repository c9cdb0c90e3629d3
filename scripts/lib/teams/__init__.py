"""The parts of scripts/frameworks."""
