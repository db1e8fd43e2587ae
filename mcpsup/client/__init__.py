"""One connection to one server, with both protocol eras behind one interface."""
