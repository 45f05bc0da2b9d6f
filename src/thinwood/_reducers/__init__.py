"""Ways to make an ensemble smaller: keeping some members, or making new trees."""
