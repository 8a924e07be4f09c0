"""What is kept (`records`), the boundary that the engine sees (`base`), and the stores behind it."""
