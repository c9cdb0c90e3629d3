"""Agents of other frameworks, called over the quorum.

Each module has a stand-in for the calling side and `serve` for the other, and is the only one to
import its framework: `a2a`, `autogen`, `autogen_core`, `camel`, `langgraph` and `metagpt`.
"""
