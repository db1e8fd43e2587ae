"""Replaying a recording that `mcpsup trace -o` has written."""
