"""Running the trio library on a thread of its own, for asyncio and for plain threads."""
