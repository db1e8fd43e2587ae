"""What servers offer, under the names that clients see."""
