"""Local models: the embedded one's weights, the engine, and the loop that takes a small model step by step."""
