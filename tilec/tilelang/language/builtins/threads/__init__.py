"""What threads do by themselves, and explicit synchronisation among them."""
