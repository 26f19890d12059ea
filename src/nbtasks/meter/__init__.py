"""What model requests cost, and the scope that they are counted in."""
