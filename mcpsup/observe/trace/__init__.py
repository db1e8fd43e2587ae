"""The messages between mcpsup and its servers, on their way to those who watch them."""
