"""The backend for Windows."""
