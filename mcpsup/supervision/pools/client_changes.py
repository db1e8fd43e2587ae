"""What an actor does when one of its clients comes, changes or leaves."""

from mcpsup.supervision import messages
from mcpsup.supervision.lifecycle import events
from mcpsup.supervision.pools.children import Children


def apply(update: messages.ClientUpdate, children: Children) -> None:
    """Raises CallFailed if the client needs a child that it cannot have."""
    match update:
        case messages.Meet() if children.shared.clients.sole is not None:
            children.shared.reopen()
        case messages.Meet(era):
            children.eras.meet(era, is_call=False)
        case messages.ClientNotified(client, method, params):
            for child in children.start_for(client).members:
                child.pass_on(method, params)
        case messages.Listen(client, listen, is_open=True):
            (pool := children.start_for(client)).step(events.Wake())
            pool.subscriptions.listen(listen, is_open=True)
        case messages.ClientRootsChanged(client) if children.of(client).clients.sole is client:
            for child in children.of(client):
                child.roots_changed(is_ours=False)
        case messages.ClientGone(client):
            for pool in children.all_of(client):
                pool.subscriptions.unsubscribe(client)
            children.dismiss(
                client, events.Retire("none" if children.shared.config.stateful else "all")
            )
        case _:
            _update_subscriptions(update, children)


def _update_subscriptions(update: messages.ClientUpdate, children: Children) -> None:
    match update:
        case messages.Unsubscribe(client, uri):
            for pool in children.all_of(client):
                pool.subscriptions.unsubscribe(client, uri)
        case messages.Listen(client, listen):
            for pool in children.all_of(client):
                pool.subscriptions.listen(listen, is_open=False)
        case messages.LogLevelsChanged():
            for pool in children.pools:
                pool.subscriptions.update_log_level()
