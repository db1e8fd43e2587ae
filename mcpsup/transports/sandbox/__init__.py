"""Running a local server in a bubblewrap sandbox. Only a server with `sandbox` imports this.

`launch.py` is the way in. It has `view.py` decide what the server sees, which `mounts.py` turns
into bubblewrap's arguments.
"""
