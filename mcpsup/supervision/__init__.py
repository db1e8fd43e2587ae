"""The core: a dispatcher, and one actor for each server. See docs/architecture.md.

dispatcher   commands, server_set, table, reload, first_starts, command_order, catalog_store
actor        mailbox, messages, context, pools/
child        lifecycle/, monitors, standby, start_limiter, event_publisher
calls        request, reply, call, call_queue, call_timers, sent_calls, replay, send_rules
clients      caller, client_registry, client_delivery, input_request, subscriptions
worker       health/, setup/, releases/, list_refresher, roots_gate, before_stop, detached
"""
