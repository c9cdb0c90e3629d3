"""How one task of a LangGraph graph runs in another process.

LangGraph gives a node all that it needs through its config. `calling` turns that config into a
`Task`, `serving` makes a config of it again, and what the node does with that comes back as events.
Those keys of the config are not LangGraph's public interface, so its minor version is pinned.
"""
