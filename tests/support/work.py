"""Measuring work by counting, so that a test of cost does not depend on the machine's load."""

import sys


def steps(function, *arguments):
    """How many function calls and lines of Python it takes to run `function`."""
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        function(*arguments)
    finally:
        sys.settrace(previous)
    return count
