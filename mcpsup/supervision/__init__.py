"""The nursery, the dispatcher, the actors and the rules that they follow."""
