"""Training of the refiner network."""
