"""Idempotency keys: tool calls with the same key run once, and all get that outcome."""
