"""Jobs: resolving a spec against its data, the state table, the queue, and events."""
