"""The parts of scripts/attack-model."""
