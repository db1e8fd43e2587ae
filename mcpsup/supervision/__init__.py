"""The core: a dispatcher, and one actor for each server. See docs/architecture.md.

dispatcher   commands, server_set, table, reload, startup, command_order, catalog_store
actor        mailbox, messages, children, context
child        lifecycle/, monitors, standby, start_limiter
calls        request, reply, call, call_queue, sent_calls, replay, send_rules, deadlines
clients      caller, client_registry, client_delivery, input_request, subscriptions
worker       health, list_refresher, roots_gate, detached
"""
