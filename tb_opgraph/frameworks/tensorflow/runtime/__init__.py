"""What the runtime made of the graph: placement, fusion, added ops, and whose time is whose."""
