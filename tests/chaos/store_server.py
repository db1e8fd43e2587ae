"""A stdio server that keeps notes, well or badly. Its argument is a JSON script."""

import base64
import json
import os
import sys
import threading
import time
from pathlib import Path

SCRIPT = json.loads(sys.argv[1])
FILE, STORES, SHOWS = Path(SCRIPT["file"]), SCRIPT.get("stores"), SCRIPT.get("shows")
held, output = [], threading.Lock()


def stored():
    return FILE.read_text().split() if FILE.exists() else []


def append(note):
    with FILE.open("a") as file:
        file.write(f"{note}\n")


def flush():
    while held:
        append(held.pop())


def text(words, **more):
    return {"content": [{"type": "text", "text": words}], **more}


def add(note):
    if STORES == "refuses":
        return text(f"the key {os.environ.get('API_KEY')} may not write", isError=True)
    if STORES == "memory":
        held.append(note)
    elif STORES == "later":
        threading.Timer(0.7, append, [note]).start()
    elif STORES == "at the next call":
        flush()
        held.append(note)
    elif STORES == "racing":
        notes, new = stored(), FILE.with_suffix(f".{note}")
        time.sleep(0.05)
        new.write_text("\n".join([*notes, note]))
        new.replace(FILE)
    else:
        append(note)
    if STORES == "then dies" and len(stored()) == 5:
        os._exit(1)
    return text("saved ✓")


def show(cursor=0):
    if STORES == "at the next call":
        flush()
    notes = stored() + held
    if SHOWS == "late" and time.time() - FILE.stat().st_mtime < 1.6:  # as an index does
        notes = notes[:-1]
    if SHOWS == "error":
        return text("cannot read", isError=True)
    if SHOWS in ("pages", "one page"):
        more = {"next_cursor": cursor + 3} if SHOWS == "pages" else {"has_more": True}
        more = more if cursor + 3 < len(notes) else {}
        return text(json.dumps({"notes": notes[cursor : cursor + 3], **more}))
    if SHOWS == "blob":
        blob = base64.b64encode(" ".join(notes).upper().encode()).decode()
        return {"content": [{"type": "resource", "resource": {"uri": "notes:", "blob": blob}}]}
    notes = {"first": notes[:3], "last": notes[-3:], "nothing": []}.get(SHOWS, notes)
    return text(" ".join(notes), structuredContent={"notes": notes})


def serve(request):
    params, result = request.get("params", {}), {}
    if request["method"] == "initialize":
        result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
        result["serverInfo"] = {"name": "store", "version": "1"}
    elif request["method"] == "tools/list":
        schema = {"type": "object", "properties": {"note": {}, "cursor": {}}}
        result = {"tools": [{"name": name, "inputSchema": schema} for name in ("add", "show")]}
    elif request["method"] == "tools/call":
        result = {"add": add, "show": show}[params["name"]](**params["arguments"])
    answer = json.dumps(
        {"jsonrpc": "2.0", "id": request["id"], "result": result}, ensure_ascii=False
    )
    with output:
        os.write(1, answer.encode() + b"\n")


if SCRIPT.get("next_start") and FILE.exists():
    print("<b>the notes are locked</b>", file=sys.stderr, flush=True)
    time.sleep(600) if SCRIPT["next_start"] == "hangs" else sys.exit(1)
for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        if STORES == "racing":
            threading.Thread(target=serve, args=[request]).start()
        else:
            serve(request)
