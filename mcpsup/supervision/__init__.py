"""The core: a dispatcher, and one actor for each server. See docs/architecture.md.

dispatcher   commands, server_set, table, reload, startup, retired, changes, catalog_store
actor        mailbox, messages, children, context
child        lifecycle/, monitors, standby, start_limiter
calls        request, reply, call, call_queue, sent_calls, replay, send_rules, deadlines
clients      caller, client_registry, addressing, input_request, subscriptions, own_roots
worker       health, list_refresher, roots_gate, detached
"""
