"""Recording a step's tasks once, and replaying them."""
