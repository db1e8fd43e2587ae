"""Serving MCP over HTTP, server-sent events and WebSocket.

`listener` accepts connections, `connection` reads their requests with `parser`, and `routes` checks
each with `guard` and passes it to `streamable`, `sse` or `websocket`. A legacy session is in
`sessions`, and its streams in `resumable`.
"""
