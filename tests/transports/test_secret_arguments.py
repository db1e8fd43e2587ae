"""Whatever a reload does to `toolOverrides`, no server gets a placeholder in place of a secret."""

import pytest
import trio

from mcpsup import CallFailed, open_supervisor
from tests.support.processes import until
from tests.support.vault import VALUE, Vault

FIXED = {"toolOverrides": {"echo": {"arguments": {"key": "${secret:key}"}}}}
WAITS = "while not os.path.exists(sys.argv[1] + '.open'): time.sleep(0.01)\nprint(value)"


async def test_a_process_that_is_being_replaced_refuses_a_call_with_a_new_secret(bench):
    vault, overlap = Vault(bench.folder, WAITS), {"restart": {"overlap": True}}
    async with open_supervisor(bench.write(bench.config(**overlap))) as sup:
        bench.write(bench.config(**overlap, **FIXED) | vault.secrets)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(sup.reload)
            await until(lambda: vault.runs)
            with pytest.raises(CallFailed, match="needs a secret"):
                await sup.call_tool("a__echo", {})
            old = int((await sup.call_tool("a__pid", {})).text)
            vault.file.with_suffix(".open").touch()
        await until(lambda: sup.status()["a"].pid != old)
        await sup.call_tool("a__echo", {})
    assert bench.calls("echo") == [{"key": VALUE}]


async def test_a_call_that_waits_while_its_secret_is_removed_is_refused(bench):
    vault = Vault(bench.folder)
    path = bench.write(bench.config(**FIXED) | vault.secrets)

    async def call():
        with pytest.raises(CallFailed, match="needs a secret"):
            await sup.call_tool("a__echo", {})

    async with open_supervisor(path) as sup, trio.open_nursery() as nursery:
        bench.write(bench.config(**FIXED) | Vault(bench.folder, WAITS).secrets)
        nursery.start_soon(sup.reload)
        await until(lambda: len(vault.runs) == 2)
        nursery.start_soon(call)
        await until(lambda: sup.status()["a"].waiting)
        bench.write(bench.config())
        await sup.reload()
    assert not bench.calls("echo")


async def test_a_setup_call_is_restored_without_a_secret_that_was_removed(bench):
    vault, restored = Vault(bench.folder), {"restoreTools": ["echo"]}
    path = bench.write(bench.config(**FIXED, **restored) | vault.secrets)
    async with open_supervisor(path) as sup:
        await sup.call_tool("a__echo", {"text": "mine"})
        bench.write(bench.config(**restored))
        await sup.reload()
        await sup.call_tool("a__pid", {})
    assert bench.calls("echo") == [{"text": "mine", "key": VALUE}, {"text": "mine"}]
